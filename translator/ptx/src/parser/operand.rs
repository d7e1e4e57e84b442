//! The operands of instructions.

use super::Parser;
use super::expression::WARP_SIZE_NAME;
use crate::Operand;
use crate::error::Parsed;
use crate::lexer::Token;

impl<'a> Parser<'a> {
    /// An operand of `call`, where parentheses hold a list and not an expression.
    pub(super) fn call_operand(&mut self) -> Parsed<Operand<'a>> {
        if self.eat(b'(')? {
            self.until(b')', Self::operand).map(Operand::List)
        } else {
            self.operand()
        }
    }

    pub(super) fn operand(&mut self) -> Parsed<Operand<'a>> {
        let first = self.single_operand()?;
        if !self.eat(b'|')? {
            return Ok(first);
        }
        let second = self.single_operand()?;
        Ok(Operand::Pair(Box::new(first), Box::new(second)))
    }

    fn single_operand(&mut self) -> Parsed<Operand<'a>> {
        self.count_item()?;
        match self.token {
            Token::Word("_") => self.take(Operand::Sink),
            token if is_name(token) => self.named(),
            Token::Mark(b'{') => {
                self.advance()?;
                self.nested(|parser| parser.until(b'}', Self::single_operand))
                    .map(Operand::Vector)
            }
            Token::Mark(b'[') => {
                self.advance()?;
                self.nested(Self::address)
            }
            Token::Mark(b'!') if self.name_follows() => {
                self.advance()?;
                Ok(Operand::Not(self.name()?.text))
            }
            Token::Mark(b'-') if self.name_follows() => {
                self.advance()?;
                Ok(Operand::Negate(Box::new(self.named()?)))
            }
            Token::Mark(b',' | b';') | Token::Dot(_) | Token::End => self.expected("an operand"),
            _ => self.constant().map(Operand::Constant),
        }
    }

    fn name_follows(&self) -> bool {
        self.lexer
            .clone()
            .next()
            .is_ok_and(|(_, token)| is_name(token))
    }

    fn named(&mut self) -> Parsed<Operand<'a>> {
        let name = self.name()?.text;
        match self.token {
            Token::Dot(selector) => self.take(Operand::Part(name, selector)),
            Token::Mark(b'+' | b'-') => Ok(Operand::Offset(name, self.offset()?)),
            Token::Mark(b'[') => {
                self.advance()?;
                let index = self.nested(Self::single_operand)?;
                self.expect(b']')?;
                Ok(Operand::Element(name, Box::new(index)))
            }
            _ => Ok(Operand::Name(name)),
        }
    }

    /// What follows a `[`.
    fn address(&mut self) -> Parsed<Operand<'a>> {
        let (base, offset) = if is_name(self.token) {
            let base = self.name()?.text;
            if self.eat(b',')? {
                let mut parts = self.until(b']', Self::single_operand)?;
                parts.insert(0, Operand::Name(base));
                return Ok(Operand::Texture(parts));
            }
            (Some(base), self.offset()?)
        } else {
            (None, self.integer()?)
        };
        self.expect(b']')?;
        // A hint about where the memory lives, which changes no result.
        self.eat_directive("unified")?;
        Ok(Operand::Address { base, offset })
    }
}

pub(super) fn is_name(token: Token) -> bool {
    matches!(token, Token::Word(word) if word != WARP_SIZE_NAME)
}
