//! Declarations of variables, parameters and functions.

use super::Parser;
use crate::error::{Parsed, fail};
use crate::lexer::Token;
use crate::{Linkage, Signature, Space, Tuning, Type, Variable, limits};

impl Parser<'_> {
    /// Consumes a directive, if `lookup` knows it.
    fn keyword<T>(&mut self, lookup: impl Fn(&str) -> Option<T>) -> Parsed<Option<T>> {
        match self.token {
            Token::Dot(name) if let Some(found) = lookup(name) => self.take(Some(found)),
            _ => Ok(None),
        }
    }

    pub(super) fn linkage(&mut self) -> Parsed<Option<Linkage>> {
        self.keyword(Linkage::from_name)
    }

    fn space(&mut self) -> Parsed<Option<Space>> {
        self.keyword(|name| Space::from_name(name.strip_suffix("::cta").unwrap_or(name)))
    }

    /// A declaration of one or more variables, from its state space to its semicolon.
    pub(super) fn variables(&mut self, linkage: Option<Linkage>) -> Parsed<Vec<Variable>> {
        let template = Variable {
            linkage,
            ..self.specifiers()?
        };
        let variables = self.separated(|parser| parser.declarator(template.clone()))?;
        self.expect(b';')?;
        Ok(variables)
    }

    /// A list of parameters in parentheses, which may be absent.
    pub(super) fn parameters(&mut self) -> Parsed<Vec<Variable>> {
        if !self.eat(b'(')? {
            return Ok(Vec::new());
        }
        self.until(b')', |parser| {
            if !matches!(parser.token, Token::Dot("param" | "reg")) {
                return parser.expected("`.param` or `.reg`");
            }
            let template = parser.specifiers()?;
            parser.declarator(template)
        })
    }

    /// Everything before a variable's name, as a nameless scalar or vector.
    fn specifiers(&mut self) -> Parsed<Variable> {
        // Alignment and attributes may stand before the state space as well as after it.
        let (mut space, mut ty, mut lanes, mut align) = (None, None, 1, 1);
        let (mut managed, mut points_to) = (false, None);
        loop {
            if space.is_none() {
                space = self.space()?;
            }
            if ty.is_none()
                && let Some(found) = self.keyword(Type::from_name)?
            {
                ty = Some(found);
            } else if let Some(count) = self.keyword(vector_lanes)? {
                lanes = count;
            } else if self.eat_directive("align")? {
                align = self.alignment()?;
            } else if self.eat_directive("attribute")? {
                managed |= self.attributes()?;
            } else if self.eat_directive("ptr")? {
                points_to = self.space()?;
                // This alignment is that of the memory pointed to, not of the parameter.
                if self.eat_directive("align")? {
                    self.alignment()?;
                }
            } else {
                break;
            }
        }
        let Some(space) = space else {
            return self.expected("a declaration");
        };
        let Some(ty) = ty else {
            return self.expected("a type");
        };
        let size = ty.size() * u64::from(lanes);
        Ok(Variable {
            pos: self.pos,
            name: String::new(),
            count: None,
            linkage: None,
            space,
            ty,
            lanes,
            dimensions: Vec::new(),
            size,
            align: size.max(align),
            points_to,
            managed,
            initializer: None,
        })
    }

    fn alignment(&mut self) -> Parsed<u64> {
        let pos = self.pos;
        let (align, limit) = (self.literal::<u64>()?, limits::ALIGNMENT);
        if !align.is_power_of_two() || align > limit {
            return fail(
                pos,
                format!("an alignment must be a power of two, at most {limit}"),
            );
        }
        Ok(align)
    }

    /// The list after `.attribute`. Returns whether it has `.managed`.
    pub(super) fn attributes(&mut self) -> Parsed<bool> {
        self.expect(b'(')?;
        let managed = self.until(b')', |parser| {
            if parser.eat_directive("managed")? {
                Ok(true)
            } else if parser.eat_directive("unified")? {
                parser.expect(b'(')?;
                parser.until(b')', Self::integer).map(|_| false)
            } else {
                parser.expected("`.managed` or `.unified`")
            }
        })?;
        Ok(managed.contains(&true))
    }

    /// Completes `variable` with a name, extents and an initialiser.
    fn declarator(&mut self, mut variable: Variable) -> Parsed<Variable> {
        self.count_item()?;
        let name = self.name()?;
        variable.pos = name.pos;
        variable.name = name.text.to_owned();
        if self.eat(b'<')? {
            variable.count = Some(self.literal()?);
            self.expect(b'>')?;
        }
        while self.eat(b'[')? {
            let open = self.at(b']') && variable.dimensions.is_empty();
            let extent = if open { 0 } else { self.integer()? };
            self.expect(b']')?;
            variable.dimensions.push(extent as u64);
            if variable.dimensions.len() > limits::NESTING as usize {
                return fail(name.pos, "this array has too many dimensions");
            }
        }
        if self.eat(b'=')? {
            self.initializer(&mut variable)?;
        }
        variable.size = array_bytes(&variable, &variable.dimensions)?;
        Ok(variable)
    }

    /// The directives after a function's parameters.
    pub(super) fn function_directives(&mut self, signature: &mut Signature) -> Parsed<Tuning> {
        let mut tuning = Tuning::default();
        while let Token::Dot(directive) = self.token {
            let pos = self.take(self.pos)?;
            match directive {
                "noreturn" => signature.noreturn = true,
                "maxntid" => tuning.max_threads = Some(self.extents()?),
                "reqntid" => tuning.required_threads = Some(self.extents()?),
                "minnctapersm" | "maxnctapersm" => tuning.min_blocks = Some(self.literal()?),
                "maxnreg" => tuning.max_registers = Some(self.literal()?),
                "explicitcluster" | "blocksareclusters" => tuning.needs_cluster = true,
                "reqnctapercluster" => tuning.needs_cluster |= self.extents()? != [1; 3],
                "maxclusterrank" | "abi_preserve" | "abi_preserve_control" => {
                    self.literal::<u32>()?;
                }
                "pragma" => {
                    self.pragma()?;
                }
                _ => {
                    let message = format!("`.{directive}` is no directive of a function");
                    return fail(pos, message);
                }
            }
        }
        Ok(tuning)
    }

    fn extents(&mut self) -> Parsed<[u32; 3]> {
        let pos = self.pos;
        match self.separated(Self::literal)?[..] {
            [x] => Ok([x, 1, 1]),
            [x, y] => Ok([x, y, 1]),
            [x, y, z] => Ok([x, y, z]),
            _ => fail(pos, "expected at most three extents"),
        }
    }
}

fn vector_lanes(name: &str) -> Option<u8> {
    match name {
        "v2" => Some(2),
        "v4" => Some(4),
        "v8" => Some(8),
        _ => None,
    }
}

/// The size of an array of `variable`'s elements, with the given extents.
pub(super) fn array_bytes(variable: &Variable, extents: &[u64]) -> Parsed<u64> {
    let element = variable.ty.size() * u64::from(variable.lanes);
    let (name, limit) = (&variable.name, limits::VARIABLE_BYTES);
    let within = |size: u64, &extent: &u64| size.checked_mul(extent).filter(|&size| size <= limit);
    match extents.iter().rev().try_fold(element, within) {
        Some(size) => Ok(size),
        None => fail(
            variable.pos,
            format!("`{name}` is larger than the limit of {limit} bytes"),
        ),
    }
}
