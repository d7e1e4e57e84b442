//! A recursive-descent parser with one token of lookahead. This file is its cursor; each other
//! file is one part of the grammar. All recursion goes through [`Parser::nested`].

mod body;
mod declaration;
mod expression;
mod initializer;
mod module;
mod operand;

pub(crate) use module::Outline;

use crate::error::{Parsed, fail};
use crate::lexer::{Lexer, Token};
use crate::{Name, Pos, limits};

pub(crate) struct Parser<'a> {
    lexer: Lexer<'a>,
    token: Token<'a>,
    /// Where `token` starts.
    pos: Pos,
    depth: u32,
    items: u32,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str, start: Pos) -> Parsed<Self> {
        let mut lexer = Lexer::new(text, start);
        let (pos, token) = lexer.next()?;
        Ok(Self {
            lexer,
            token,
            pos,
            depth: 0,
            items: 0,
        })
    }

    fn advance(&mut self) -> Parsed<()> {
        (self.pos, self.token) = self.lexer.next()?;
        Ok(())
    }

    /// Consumes the current token, which stood for `value`.
    fn take<T>(&mut self, value: T) -> Parsed<T> {
        self.advance()?;
        Ok(value)
    }

    #[cold]
    fn expected<T>(&self, what: &str) -> Parsed<T> {
        const SHOWN_CHARACTERS: usize = 60;
        if self.token == Token::End {
            return fail(self.pos, format!("expected {what}, but the PTX ends"));
        }
        let found = self.lexer.since(self.pos).replace(char::is_control, "?");
        fail(
            self.pos,
            format!("expected {what}, found `{found:.SHOWN_CHARACTERS$}`"),
        )
    }

    fn at(&self, mark: u8) -> bool {
        matches!(self.token, Token::Mark(found) if found == mark)
    }

    fn eat(&mut self, mark: u8) -> Parsed<bool> {
        if self.at(mark) {
            self.take(true)
        } else {
            Ok(false)
        }
    }

    fn expect(&mut self, mark: u8) -> Parsed<()> {
        if self.at(mark) {
            self.advance()
        } else {
            self.expected(&format!("`{}`", char::from(mark)))
        }
    }

    fn eat_directive(&mut self, name: &str) -> Parsed<bool> {
        Ok(self.token == Token::Dot(name) && self.take(true)?)
    }

    fn name(&mut self) -> Parsed<Name<'a>> {
        let pos = self.pos;
        match self.token {
            Token::Word(text) => self.take(Name { pos, text }),
            _ => self.expected("a name"),
        }
    }

    fn string(&mut self) -> Parsed<Name<'a>> {
        let pos = self.pos;
        match self.token {
            Token::Text(text) => self.take(Name { pos, text }),
            _ => self.expected("a string"),
        }
    }

    /// An integer literal that fits in `T`.
    fn literal<T: TryFrom<u64>>(&mut self) -> Parsed<T> {
        match self.token {
            Token::Int(value, _) => match T::try_from(value) {
                Ok(value) => self.take(value),
                Err(_) => self.expected("a smaller number"),
            },
            _ => self.expected("an integer"),
        }
    }

    /// One or more items, with commas between them.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        loop {
            items.push(item(self)?);
            if !self.eat(b',')? {
                return Ok(items);
            }
        }
    }

    /// Any number of items with commas between them, and then `close`.
    fn until<T>(&mut self, close: u8, item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let items = if self.at(close) {
            Vec::new()
        } else {
            self.separated(item)?
        };
        if !self.at(close) {
            return self.expected(&format!("`,` or `{}`", char::from(close)));
        }
        self.take(items)
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth == limits::NESTING {
            let limit = limits::NESTING;
            return fail(self.pos, format!("nested deeper than the limit of {limit}"));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    /// Counts one item against [`limits::ITEMS`].
    fn count_item(&mut self) -> Parsed<()> {
        self.items += 1;
        if self.items > limits::ITEMS {
            return too_many_items(self.pos);
        }
        Ok(())
    }

    /// Skips `{ … }` unparsed, and returns its text.
    fn skip_braces(&mut self) -> Parsed<&'a str> {
        if !self.at(b'{') {
            return self.expected("`{`");
        }
        self.lexer.skip_braces(self.pos)?;
        self.take(self.lexer.since(self.pos))
    }

    /// The strings of a `.pragma`, after the directive.
    fn pragma(&mut self) -> Parsed<Vec<Name<'a>>> {
        self.until(b';', Self::string)
    }

    /// Skips a `.file`, `.loc` or `.section`, if one is next. They end with no semicolon.
    fn skip_debug_directive(&mut self) -> Parsed<bool> {
        if self.eat_directive("loc")? {
            self.skip_literals()?;
            while self.eat(b',')? {
                if self.name()?.text == "function_name" {
                    self.advance()?;
                    self.offset()?;
                } else {
                    self.skip_literals()?;
                }
            }
        } else if self.eat_directive("file")? {
            self.literal::<u64>()?;
            self.string()?;
            // Some compilers write the directory and the name apart.
            if let Token::Text(_) = self.token {
                self.advance()?;
            }
            while self.eat(b',')? {
                self.literal::<u64>()?;
            }
        } else if self.eat_directive("section")? {
            self.advance()?;
            self.skip_braces()?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn skip_literals(&mut self) -> Parsed<()> {
        self.literal::<u64>()?;
        while let Token::Int(..) = self.token {
            self.advance()?;
        }
        Ok(())
    }
}

pub(crate) fn too_many_items<T>(pos: Pos) -> Parsed<T> {
    let limit = limits::ITEMS;
    fail(
        pos,
        format!("more than the limit of {limit} statements, operands and declarations"),
    )
}
