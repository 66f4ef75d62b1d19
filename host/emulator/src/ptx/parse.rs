//! Reads tokens into a module.

use std::str::FromStr;

use super::{
    Function, Instruction, Module, Operand, Space, Statement, Type, Variable,
    lex::{Token, tokens},
};

type Result<T> = std::result::Result<T, String>;

pub fn parse(text: &str) -> Result<Module> {
    let mut parser = Parser { tokens: tokens(text), at: 0, source: None };
    parser.module().map_err(|why| format!("line {}: {why}", parser.line()))
}

struct Parser<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
    /// What the last `.loc` said.
    source: Option<(u32, u32)>,
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Module> {
        let mut module = Module::default();
        while self.at < self.tokens.len() {
            match self.next()? {
                ".version" => module.major_version = self.number::<f32>()? as i32,
                ".target" | ".address_size" | ".pragma" => self.skip_line(),
                ".visible" | ".extern" | ".weak" | ".common" => {}
                ".file" => {
                    let (number, path) = (self.number()?, self.next()?.trim_matches('"'));
                    module.files.insert(number, path.rsplit('/').next().unwrap_or(path).to_owned());
                    self.skip_line();
                }
                ".section" => while self.next()? != "}" {},
                word @ (".entry" | ".func") => module.functions.extend(self.function(word == ".entry")?),
                word => {
                    module.variables.push(self.variable(word)?);
                    self.expect(";")?;
                }
            }
        }
        Ok(module)
    }

    /// `None` for a declaration.
    fn function(&mut self, is_kernel: bool) -> Result<Option<Function>> {
        let results = self.parameters()?;
        let name = self.next()?.to_owned();
        let parameters = self.parameters()?;
        let mut most_threads = None;
        loop {
            match self.next()? {
                ";" => return Ok(None),
                "{" => {
                    return Ok(Some(Function {
                        name,
                        is_kernel,
                        results,
                        parameters,
                        most_threads,
                        body: self.block()?,
                    }));
                }
                ".maxntid" | ".reqntid" => {
                    most_threads = Some(self.list(Self::number::<usize>)?.iter().product())
                }
                ".pragma" => self.skip_line(),
                // The other directives tune the machine code.
                _ => {}
            }
        }
    }

    fn parameters(&mut self) -> Result<Vec<Variable>> {
        if !self.eat("(") {
            return Ok(Vec::new());
        }
        self.list_until(")", |parser| parser.next().and_then(|space| parser.variable(space)))
    }

    fn variable(&mut self, space: &str) -> Result<Variable> {
        let space =
            space.strip_prefix('.').and_then(Space::named).ok_or(format!("{space} is not understood"))?;
        let (mut element, mut alignment, mut points) = (None, 1, false);
        while let Some(word) = self.peek().strip_prefix('.') {
            self.at += 1;
            points |= word.starts_with("ptr");
            match word {
                // After `.ptr`, this is about what is pointed to.
                _ if points && word.ends_with("align") => drop(self.next()?),
                "align" => alignment = self.number()?,
                _ if points => {}
                _ => element = Some(Type::named(word).ok_or(format!("the type .{word} is not emulated"))?),
            }
        }
        let (name, element) = (self.next()?.to_owned(), element.ok_or("a variable has no type")?);
        let mut bytes = element.bytes();
        while self.eat("[") {
            bytes *= self.list_until("]", Self::number)?.pop().unwrap_or(0);
        }
        let initial = match self.eat("=").then(|| self.operand()).transpose()? {
            Some(Operand::List(values)) => values,
            value => Vec::from_iter(value),
        };
        let (bytes, alignment) = (bytes.max(initial.len() * element.bytes()), alignment.max(element.bytes()));
        Ok(Variable { name, space, element, alignment, bytes, initial })
    }

    /// The statements up to the brace that closes one which has been read.
    fn block(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            match self.next()? {
                "}" => return Ok(statements),
                "{" => statements.push(Statement::Block(self.block()?)),
                ";" => {}
                ".pragma" | ".callprototype" | ".calltargets" => while self.next()? != ";" {},
                ".loc" => {
                    self.source = Some((self.number()?, self.number()?));
                    self.skip_line();
                }
                ".reg" => statements.push(self.registers()?),
                word if word.starts_with(".reg.") => {
                    self.at -= 1;
                    statements.push(self.registers()?);
                }
                word if word.starts_with('.') => statements.push(Statement::Variable(self.variable(word)?)),
                word if self.eat(":") => statements.push(Statement::Label(word.to_owned())),
                word => statements.push(Statement::Instruction(self.instruction(word)?)),
            }
        }
    }

    /// Their type is of no interest: every register holds 64 bits.
    fn registers(&mut self) -> Result<Statement> {
        self.next()?;
        let groups = self.list_until(";", |parser| {
            let name = parser.next()?;
            if !parser.eat("<") {
                return Ok(vec![name.to_owned()]);
            }
            let count: usize = parser.number()?;
            parser.expect(">").map(|()| (0..count).map(|index| format!("{name}{index}")).collect())
        })?;
        Ok(Statement::Registers(groups.concat()))
    }

    fn instruction(&mut self, first: &str) -> Result<Instruction> {
        let guard = (first == "@").then(|| self.operand()).transpose()?;
        let opcode = if guard.is_some() { self.next()? } else { first }.to_owned();
        Ok(Instruction { guard, opcode, operands: self.list_until(";", Self::operand)?, source: self.source })
    }

    fn operand(&mut self) -> Result<Operand> {
        Ok(match self.next()? {
            "{" => Operand::List(self.list_until("}", Self::operand)?),
            "(" => Operand::List(self.list_until(")", Self::operand)?),
            "!" => Operand::Not(self.next()?.to_owned()),
            "-" => match self.operand()? {
                Operand::Integer(value) => Operand::Integer(value.wrapping_neg()),
                Operand::Double(value) => Operand::Double(-value),
                other => return Err(format!("{other:?} cannot be negated")),
            },
            "[" => {
                let address = Operand::Address(Box::new(self.operand()?), self.offset()?);
                self.expect("]").map(|()| address)?
            }
            "generic" if self.eat("(") => {
                let base = Box::new(self.operand()?);
                self.expect(")")?;
                Operand::Address(base, self.offset()?)
            }
            word if word.starts_with(|first: char| first.is_ascii_digit()) => {
                literal(word).ok_or(format!("{word} is not a number"))?
            }
            word if self.eat("|") => Operand::List(vec![Operand::Name(word.to_owned()), self.operand()?]),
            word => Operand::Name(word.to_owned()),
        })
    }

    fn offset(&mut self) -> Result<u64> {
        if !self.eat("+") && self.peek() != "-" {
            return Ok(0);
        }
        match self.operand()? {
            Operand::Integer(offset) => Ok(offset),
            other => Err(format!("{other:?} is not an offset")),
        }
    }

    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn list_until<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let items = if self.peek() == end { Vec::new() } else { self.list(item)? };
        self.expect(end).map(|()| items)
    }

    fn number<T: FromStr>(&mut self) -> Result<T> {
        self.next().and_then(|word| word.parse().map_err(|_| format!("{word} is not a number")))
    }

    fn peek(&self) -> &'a str {
        self.tokens.get(self.at).map_or("", |token| token.text)
    }

    fn next(&mut self) -> Result<&'a str> {
        let token = self.tokens.get(self.at).ok_or("the text ends too soon")?;
        self.at += 1;
        Ok(token.text)
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.peek() == text;
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(format!("expected {text} and found {}", self.peek())) }
    }

    /// The line of the last token that was read.
    fn line(&self) -> usize {
        self.tokens.get(self.at.saturating_sub(1)).map_or(1, |token| token.line)
    }

    fn skip_line(&mut self) {
        let line = self.line();
        self.at += self.tokens[self.at..].iter().take_while(|token| token.line == line).count();
    }
}

fn literal(word: &str) -> Option<Operand> {
    let integer = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    match word.split_at_checked(2) {
        Some(("0f" | "0F", digits)) => u32::from_str_radix(digits, 16).ok().map(Operand::Single),
        Some(("0d" | "0D", digits)) => integer(digits, 16).map(f64::from_bits).map(Operand::Double),
        Some(("0x" | "0X", digits)) => integer(digits, 16).map(Operand::Integer),
        Some(("0b" | "0B", digits)) => integer(digits, 2).map(Operand::Integer),
        _ if word.contains('.') => word.parse().ok().map(Operand::Double),
        _ => integer(word, if word.starts_with('0') { 8 } else { 10 }).map(Operand::Integer),
    }
}
