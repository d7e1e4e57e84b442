//! The top level of a module. Bodies are skipped, not parsed.

use std::collections::HashMap;
use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::Parser;
use crate::error::{Parsed, fail};
use crate::lexer::{Token, is_word_byte};
use crate::{
    Block, Function, FunctionId, Linkage, Name, Pos, Signature, Space, Target, Variable, Version,
};

/// A module without its bodies.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub version: Version,
    pub target: Target,
    pub functions: Vec<Function>,
    pub function_ids: HashMap<String, FunctionId>,
    pub declarations: Vec<Variable>,
    pub declaration_indices: HashMap<String, usize>,
    /// Where each body ends, by where it starts.
    body_ends: HashMap<Pos, usize>,
    /// The bodies that may declare `.global` or `.const` variables.
    pub with_statics: Vec<Pos>,
}

impl Outline {
    pub fn function(&self, name: &str) -> Option<&Function> {
        let id = self.function_ids.get(name)?;
        Some(&self.functions[id.0 as usize])
    }

    /// Parses the body at `start`. The parser sees no further than skipping went, so even where the
    /// two disagree, parsing every body takes linear time.
    pub fn body<'a>(&self, text: &'a str, start: Pos) -> Parsed<Block<'a>> {
        match self.body_ends.get(&start) {
            Some(&end) => Parser::new(&text[..end], start)?.block(),
            None => fail(Pos(0), "this function belongs to another module"),
        }
    }

    /// Adds a function, or merges it with an earlier declaration.
    fn add_function(&mut self, mut function: Function) -> Parsed<()> {
        let Some(&id) = self.function_ids.get(&function.name) else {
            let id = FunctionId(self.functions.len() as u32);
            self.function_ids.insert(function.name.clone(), id);
            self.functions.push(Function { id, ..function });
            return Ok(());
        };
        let earlier = &mut self.functions[id.0 as usize];
        let claim = |function: &Function| function.body.map(|_| is_strong(function.linkage));
        if replaces(
            claim(&function),
            claim(earlier),
            function.pos,
            &function.name,
        )? {
            function.id = id;
            *earlier = function;
        }
        Ok(())
    }

    fn add_variable(&mut self, variable: Variable) -> Parsed<()> {
        if matches!(variable.space, Space::Reg | Space::Param) || variable.count.is_some() {
            let name = &variable.name;
            return fail(variable.pos, format!("`{name}` belongs inside a function"));
        }
        let Some(&index) = self.declaration_indices.get(&variable.name) else {
            self.declaration_indices
                .insert(variable.name.clone(), self.declarations.len());
            self.declarations.push(variable);
            return Ok(());
        };
        let earlier = &mut self.declarations[index];
        let claim = |linkage| (linkage != Some(Linkage::Extern)).then(|| is_strong(linkage));
        let (new, old) = (claim(variable.linkage), claim(earlier.linkage));
        let is_common = |variable: &Variable| variable.linkage == Some(Linkage::Common);
        let is_larger = is_common(&variable) && is_common(earlier) && variable.size > earlier.size;
        if replaces(new, old, variable.pos, &variable.name)? || is_larger {
            *earlier = variable;
        }
        Ok(())
    }

    fn add_alias(&mut self, alias: Name, original: Name) -> Parsed<()> {
        let defined = |name: Name| {
            self.function(name.text)
                .filter(|found| found.body.is_some())
        };
        if defined(alias).is_some() {
            return fail(alias.pos, defined_twice(alias.text));
        }
        let Some(id) = defined(original).map(|function| function.id) else {
            let name = original.text;
            return fail(
                original.pos,
                format!("`{name}` is no function of this module"),
            );
        };
        self.function_ids.insert(alias.text.to_owned(), id);
        Ok(())
    }
}

fn is_strong(linkage: Option<Linkage>) -> bool {
    !matches!(linkage, Some(Linkage::Weak | Linkage::Common))
}

/// Whether a new claim to a name beats the old. A claim is `None` for a declaration, and for a
/// definition tells whether it is strong.
fn replaces(new: Option<bool>, old: Option<bool>, pos: Pos, name: &str) -> Parsed<bool> {
    if new == Some(true) && old == Some(true) {
        return fail(pos, defined_twice(name));
    }
    Ok(new > old)
}

fn defined_twice(name: &str) -> String {
    format!("`{name}` is defined twice")
}

/// Whether `.global` or `.const` stands anywhere as a word of its own, as it does in a declaration
/// and does not in `ld.global`. The few bodies where it does are parsed to find out.
fn may_declare_statics(body: &str) -> bool {
    static SPACES: LazyLock<[Finder; 2]> = LazyLock::new(|| [".global", ".const"].map(Finder::new));
    let body = body.as_bytes();
    // A body starts with its brace, so every match has a byte before it.
    let stands_alone = |at: usize| !is_word_byte(body[at - 1]);
    SPACES
        .iter()
        .any(|space| space.find_iter(body).any(stands_alone))
}

impl Parser<'_> {
    pub(crate) fn outline(&mut self) -> Parsed<Outline> {
        let mut outline = Outline {
            version: self.version()?,
            target: self.target()?,
            ..Outline::default()
        };
        let mut aliases = Vec::new();
        while self.token != Token::End {
            if self.eat(b';')? || self.skip_debug_directive()? {
                continue;
            }
            if self.eat_directive("address_size")? {
                if !matches!(self.token, Token::Int(64, _)) {
                    return self.expected("64-bit addresses (compile with -m64)");
                }
                self.advance()?;
            } else if self.token == Token::Dot("version") {
                // Linked PTX is that of its units, one after another.
                outline.version = outline.version.max(self.version()?);
            } else if self.token == Token::Dot("target") {
                outline.target = outline.target.max(self.target()?);
            } else if self.eat_directive("pragma")? {
                self.pragma()?;
            } else if self.eat_directive("alias")? {
                let alias = self.name()?;
                self.expect(b',')?;
                aliases.push((alias, self.name()?));
                self.expect(b';')?;
            } else {
                self.definition(&mut outline)?;
            }
        }
        for (alias, original) in aliases {
            outline.add_alias(alias, original)?;
        }
        Ok(outline)
    }

    fn version(&mut self) -> Parsed<Version> {
        if !self.eat_directive("version")? {
            return self.expected("`.version`, with which PTX starts");
        }
        let numbers = self.lexer.since(self.pos).split_once('.');
        match numbers.map(|(major, minor)| (major.parse(), minor.parse())) {
            Some((Ok(major), Ok(minor))) => self.take(Version { major, minor }),
            _ => self.expected("a version such as 8.0"),
        }
    }

    fn target(&mut self) -> Parsed<Target> {
        let pos = self.pos;
        if !self.eat_directive("target")? {
            return self.expected("`.target`");
        }
        let words = self.separated(Self::name)?;
        match words.iter().find_map(|word| Target::from_name(word.text)) {
            Some(target) => Ok(target),
            None => fail(pos, "`.target` names no architecture such as sm_80"),
        }
    }

    /// A function, or a declaration of variables.
    fn definition(&mut self, outline: &mut Outline) -> Parsed<()> {
        self.count_item()?;
        let linkage = self.linkage()?;
        let is_kernel = self.eat_directive("entry")?;
        if !is_kernel && !self.eat_directive("func")? {
            let mut variables = self.variables(linkage)?.into_iter();
            return variables.try_for_each(|variable| outline.add_variable(variable));
        }
        if self.eat_directive("attribute")? {
            self.attributes()?;
        }
        let mut signature = Signature::default();
        if !is_kernel {
            signature.returns = self.parameters()?;
        }
        let name = self.name()?;
        signature.params = self.parameters()?;
        let tuning = self.function_directives(&mut signature)?;
        let (body, text) = if self.eat(b';')? {
            (None, "")
        } else {
            (Some(self.pos), self.skip_braces()?)
        };
        outline.add_function(Function {
            id: FunctionId(0),
            pos: name.pos,
            name: name.text.to_owned(),
            linkage,
            is_kernel,
            signature,
            tuning,
            body,
        })?;
        let span = body.map(|start| (start, start.0 as usize + text.len()));
        outline.body_ends.extend(span);
        if may_declare_statics(text) {
            outline.with_statics.extend(body);
        }
        Ok(())
    }
}
