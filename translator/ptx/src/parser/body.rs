//! The statements of a function's body.

use super::Parser;
use crate::error::Parsed;
use crate::lexer::Token;
use crate::{Block, Guard, Instruction, Name, Signature, Statement};

impl<'a> Parser<'a> {
    /// Reads from a `{` to its `}`, which stays the current token.
    pub(super) fn block(&mut self) -> Parsed<Block<'a>> {
        self.expect(b'{')?;
        let mut statements = Vec::new();
        while !self.at(b'}') {
            self.statement(&mut statements)?;
        }
        Ok(Block { statements })
    }

    fn statement(&mut self, into: &mut Vec<Statement<'a>>) -> Parsed<()> {
        self.count_item()?;
        if self.skip_debug_directive()? {
            return Ok(());
        }
        match self.token {
            Token::Word(_) => {
                let name = self.name()?;
                into.push(if self.eat(b':')? {
                    self.labelled(name)?
                } else {
                    self.instruction(None, name)?
                });
            }
            Token::Mark(b'@') => {
                self.advance()?;
                let negated = self.eat(b'!')?;
                let predicate = self.name()?.text;
                let opcode = self.name()?;
                into.push(self.instruction(Some(Guard { predicate, negated }), opcode)?);
            }
            Token::Mark(b'{') => {
                into.push(Statement::Block(self.nested(Self::block)?));
                self.advance()?;
            }
            Token::Mark(b';') => self.advance()?,
            Token::Dot("pragma") => {
                self.advance()?;
                into.extend(self.pragma()?.into_iter().map(Statement::Pragma));
            }
            Token::Dot(_) => {
                let linkage = self.linkage()?;
                let variables = self.variables(linkage)?;
                into.extend(variables.into_iter().map(Box::new).map(Statement::Variable));
            }
            _ => return self.expected("a statement"),
        }
        Ok(())
    }

    /// What follows `name:`.
    fn labelled(&mut self, name: Name<'a>) -> Parsed<Statement<'a>> {
        Ok(if self.eat_directive("callprototype")? {
            let returns = self.parameters()?;
            if let Token::Word(_) = self.token {
                self.advance()?;
            }
            let mut signature = Signature {
                returns,
                params: self.parameters()?,
                noreturn: false,
            };
            self.function_directives(&mut signature)?;
            self.expect(b';')?;
            Statement::CallPrototype(name, Box::new(signature))
        } else if self.eat_directive("calltargets")? {
            Statement::CallTargets(name, self.until(b';', Self::name)?)
        } else if self.eat_directive("branchtargets")? {
            Statement::BranchTargets(name, self.until(b';', Self::name)?)
        } else {
            Statement::Label(name)
        })
    }

    fn instruction(&mut self, guard: Option<Guard<'a>>, opcode: Name<'a>) -> Parsed<Statement<'a>> {
        let mut modifiers = Vec::new();
        while let Token::Dot(modifier) = self.token {
            modifiers.push(self.take(modifier)?);
        }
        let operands = if opcode.text == "call" {
            self.until(b';', Self::call_operand)?
        } else {
            self.until(b';', Self::operand)?
        };
        Ok(Statement::Instruction(Instruction {
            pos: opcode.pos,
            guard,
            opcode: opcode.text,
            modifiers,
            operands,
        }))
    }
}
