//! Initialisers, flattened as they are read. They take memory in proportion to their text, however
//! large the arrays that they leave zero.

use super::Parser;
use super::declaration::array_bytes;
use super::operand::is_name;
use crate::error::{Parsed, fail};
use crate::lexer::Token;
use crate::{Constant, Initializer, Relocation, Space, Type, Variable, limits};

impl Parser<'_> {
    /// Reads what follows `=` into `variable`, and settles an open first extent.
    pub(super) fn initializer(&mut self, variable: &mut Variable) -> Parsed<()> {
        if !matches!(variable.space, Space::Global | Space::Const) {
            let space = variable.space;
            return fail(self.pos, format!("a {space} variable has no initialiser"));
        }
        if variable.ty.is_opaque() {
            // The fields of a sampler describe no bytes.
            return self.skip_braces().map(drop);
        }
        // The size of what each level of braces encloses, down to one scalar.
        let mut sizes = (0..=variable.dimensions.len())
            .map(|level| array_bytes(variable, &variable.dimensions[level..]))
            .collect::<Parsed<Vec<_>>>()?;
        if variable.lanes > 1 || sizes.len() == 1 {
            sizes.push(variable.ty.size());
        }
        let open = variable.dimensions.first() == Some(&0);
        if open {
            sizes[0] = limits::VARIABLE_BYTES;
        }
        if sizes.contains(&0) {
            return fail(self.pos, "an empty array has no initialiser");
        }
        let mut contents = Initializer::default();
        let end = if self.at(b'{') || sizes[0] != variable.ty.size() {
            self.braced(&mut contents, variable.ty, &sizes, 0)?
        } else {
            self.scalar(&mut contents, variable.ty, 0)?;
            sizes[0]
        };
        if open {
            variable.dimensions[0] = end.div_ceil(sizes[1]);
        }
        variable.initializer = Some(contents);
        Ok(())
    }

    /// Fills at most `sizes[0]` bytes from `start`, and returns where it stopped.
    fn braced(
        &mut self,
        into: &mut Initializer,
        ty: Type,
        sizes: &[u64],
        start: u64,
    ) -> Parsed<u64> {
        self.count_item()?;
        self.expect(b'{')?;
        let mut at = start;
        self.until(b'}', |parser| {
            if at >= start + sizes[0] {
                return fail(parser.pos, "more values than the variable holds");
            }
            if parser.at(b'{') && sizes.len() > 2 && (at - start).is_multiple_of(sizes[1]) {
                parser.nested(|parser| parser.braced(into, ty, &sizes[1..], at))?;
                at += sizes[1];
            } else {
                parser.scalar(into, ty, at)?;
                at += ty.size();
            }
            Ok(())
        })?;
        Ok(at)
    }

    fn scalar(&mut self, into: &mut Initializer, ty: Type, offset: u64) -> Parsed<()> {
        let pos = self.pos;
        let mask = self.mask()?;
        let bits = if is_name(self.token) {
            let relocation = self.relocation(offset, ty, mask)?;
            into.relocations.push(relocation);
            0
        } else if let Some(mask) = mask {
            ((self.integer()? as u64 & mask) >> mask.trailing_zeros()).into()
        } else {
            match bits_of(self.constant()?, ty) {
                Some(bits) => bits,
                None => return fail(pos, format!("a {ty} cannot hold a floating-point value")),
            }
        };
        if mask.is_some() {
            self.expect(b')')?;
        }
        let bytes = &bits.to_le_bytes()[..ty.size() as usize];
        match into.runs.last_mut() {
            Some((start, run)) if *start + run.len() as u64 == offset => run.extend(bytes),
            _ => into.runs.push((offset, bytes.to_vec())),
        }
        Ok(())
    }

    /// The `0xFF00(` that selects one byte of what follows.
    fn mask(&mut self) -> Parsed<Option<u64>> {
        let Token::Int(mask, _) = self.token else {
            return Ok(None);
        };
        if !self.lexer.is_followed_by(b'(') {
            return Ok(None);
        }
        if !(0..8).any(|byte| mask == 0xFF << (8 * byte)) {
            return self.expected("a mask that selects one byte");
        }
        self.advance()?;
        self.expect(b'(')?;
        Ok(Some(mask))
    }

    /// `name` or `generic(name)`, and an offset. Both mean the same address here.
    fn relocation(&mut self, offset: u64, ty: Type, mask: Option<u64>) -> Parsed<Relocation> {
        self.count_item()?;
        let mut symbol = self.name()?;
        let mut addend = 0i64;
        if symbol.text == "generic" && self.eat(b'(')? {
            symbol = self.name()?;
            addend = self.offset()?;
            self.expect(b')')?;
        }
        Ok(Relocation {
            pos: symbol.pos,
            offset,
            size: ty.size().min(8) as u8,
            symbol: symbol.text.to_owned(),
            addend: addend.wrapping_add(self.offset()?),
            mask: mask.unwrap_or(u64::MAX),
        })
    }
}

fn bits_of(constant: Constant, ty: Type) -> Option<i128> {
    let single = |value: f32| Some(value.to_bits().into());
    let double = |value: f64| Some(value.to_bits().into());
    match (constant, ty) {
        (Constant::Int(value), Type::F32) => single(value as f32),
        (Constant::Int(value), Type::F64) => double(value as f64),
        (Constant::Int(value), _) => Some(value.into()),
        (Constant::F32(bits), Type::F32 | Type::B32) => Some(bits.into()),
        (Constant::F32(bits), Type::F64 | Type::B64) => double(f32::from_bits(bits).into()),
        (Constant::F64(value), Type::F32 | Type::B32) => single(value as f32),
        (Constant::F64(value), Type::F64 | Type::B64) => double(value),
        _ => None,
    }
}
