//! Lets an operation tell a later one how its results were made.

use std::{any::Any, collections::HashMap};

use super::{Builder, Value, value::Name};

/// The latest note, and the bit casts since, through which registers pass its values on.
pub(super) struct Note {
    contents: Box<dyn Any>,
    sources: HashMap<u32, Value>,
}

impl Note {
    fn source(&self, value: Value) -> Value {
        match value.name {
            Name::Temporary(number) => *self.sources.get(&number).unwrap_or(&value),
            _ => value,
        }
    }
}

impl Builder<'_> {
    /// Replaces the note. It lasts until the block ends or a function is called.
    pub fn leave_note(&self, contents: impl Any) {
        self.note.replace(Some(Note {
            contents: Box::new(contents),
            sources: HashMap::new(),
        }));
    }

    /// Takes the note's contents, if they are of this type.
    pub fn take_note<T: Any>(&self) -> Option<T> {
        let mut note = self.note.borrow_mut();
        let contents = std::mem::replace(&mut note.as_mut()?.contents, Box::new(()));
        contents.downcast().ok().map(|contents| *contents)
    }

    /// Whether `later` is `earlier`, or has been made from it by bit casts since the note was left.
    pub fn are_same(&self, earlier: Value, later: Value) -> bool {
        let note = self.note.borrow();
        note.as_ref().map_or(later, |note| note.source(later)) == earlier
    }

    pub(super) fn note_bitcast(&self, from: Value, to: Value) {
        if let (Some(note), Name::Temporary(number)) = (&mut *self.note.borrow_mut(), to.name) {
            note.sources.insert(number, note.source(from));
        }
    }

    pub(super) fn forget_note(&self) {
        self.note.take();
    }
}
