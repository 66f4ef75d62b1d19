//! The syntax of PTX: what a module says, before any name or instruction has a meaning.

mod lex;
mod parse;

use std::collections::HashMap;

pub use parse::parse;

#[derive(Default)]
pub struct Module {
    pub major_version: i32,
    pub variables: Vec<Variable>,
    /// Those that have a body.
    pub functions: Vec<Function>,
    /// The names of source files, by the numbers in [`Instruction::source`].
    pub files: HashMap<u32, String>,
}

pub struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub results: Vec<Variable>,
    pub parameters: Vec<Variable>,
    pub most_threads: Option<usize>,
    pub body: Vec<Statement>,
}

pub enum Statement {
    Block(Vec<Statement>),
    Label(String),
    Registers(Vec<String>),
    Variable(Variable),
    Instruction(Instruction),
}

pub struct Instruction {
    pub guard: Option<Operand>,
    pub opcode: String,
    pub operands: Vec<Operand>,
    /// The file and line that it was compiled from, if the module says.
    pub source: Option<(u32, u32)>,
}

#[derive(Clone, Debug)]
pub enum Operand {
    /// A register, a variable, a label or a function.
    Name(String),
    /// `!p`
    Not(String),
    Integer(u64),
    /// The bits of a literal such as `0f3F800000`.
    Single(u32),
    Double(f64),
    /// `[base+offset]`, or in an initialiser `generic(base)+offset`.
    Address(Box<Operand>, u64),
    /// `{a, b}`, `(a, b)` or `a|b`.
    List(Vec<Operand>),
}

pub struct Variable {
    pub name: String,
    pub space: Space,
    pub element: Type,
    pub alignment: usize,
    /// 0 for the dynamic shared array.
    pub bytes: usize,
    pub initial: Vec<Operand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Also constant memory.
    Global,
    Shared,
    Local,
    Parameter,
}

impl Space {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "global" | "const" => Some(Self::Global),
            "shared" | "shared::cta" => Some(Self::Shared),
            "local" => Some(Self::Local),
            "param" | "param::entry" | "param::func" => Some(Self::Parameter),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Also untyped bits, and a predicate, which has one bit.
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
    /// `bf16`, which has a float's range.
    pub is_brain: bool,
    /// Two values of 16 bits in one register.
    pub is_pair: bool,
}

impl Type {
    pub const PREDICATE: Self = Self::plain(Kind::Unsigned, 1);
    pub const U32: Self = Self::plain(Kind::Unsigned, 32);
    pub const U64: Self = Self::plain(Kind::Unsigned, 64);

    const fn plain(kind: Kind, bits: u32) -> Self {
        Self { kind, bits, is_brain: false, is_pair: false }
    }

    pub fn named(name: &str) -> Option<Self> {
        if let "f16" | "f16x2" | "bf16" | "bf16x2" = name {
            return Some(Self {
                kind: Kind::Float,
                bits: 16,
                is_brain: name.starts_with('b'),
                is_pair: name.ends_with("x2"),
            });
        }
        let (kind, bits) = match name.split_at_checked(1)? {
            ("p", "red") => return Some(Self::PREDICATE),
            ("u" | "b", bits @ ("8" | "16" | "32" | "64")) => (Kind::Unsigned, bits),
            ("s", bits @ ("8" | "16" | "32" | "64")) => (Kind::Signed, bits),
            ("f", bits @ ("32" | "64")) => (Kind::Float, bits),
            _ => return None,
        };
        Some(Self::plain(kind, bits.parse().ok()?))
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }
}
