//! Turns each kernel of a module into a program. Functions are inlined where they are called.
//!
//! An instruction that is not emulated becomes a step that fails and names it, so that it stops only a kernel
//! that reaches it.

mod compare;
mod control;
mod convert;
mod float;
mod half;
mod integer;
mod memory;
mod opcode;
mod operand;
mod round;
mod warp;

use std::collections::HashMap;

use opcode::Opcode;

use crate::{
    fault::Code,
    heap::{Heap, LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW},
    program::{Action, Program, Register, Step, shared_address, special},
    ptx::{Function, Instruction, Kind, Module, Operand, Space, Statement, Type, Variable},
};

type Result<T = ()> = std::result::Result<T, String>;

fn unknown<T>() -> Result<T> {
    Err("this instruction is not emulated".into())
}

#[derive(Clone, Copy)]
enum Symbol {
    Register(Register),
    Label(usize),
    /// At `address` from the start of `window`.
    Variable {
        window: u64,
        address: u64,
    },
}

type Scope = HashMap<String, Symbol>;

/// Allocates the module's variables, and translates its kernels.
pub fn module(module: &Module, heap: &mut Heap) -> Result<Vec<Program>> {
    let globals = || module.variables.iter().filter(|variable| variable.space == Space::Global);
    let mut scope = Scope::new();
    for variable in globals() {
        let address = heap.allocate(variable.bytes).map_err(|_| format!("no room for {}", variable.name))?;
        scope.insert(variable.name.clone(), Symbol::Variable { window: 0, address });
    }
    let address_of = |operand: &Operand| match operand {
        Operand::Name(name) if let Some(&Symbol::Variable { address, .. }) = scope.get(name) => Some(address),
        // A table of functions does no harm until a kernel calls through it.
        Operand::Name(name) if module.functions.iter().any(|function| function.name == *name) => Some(0),
        _ => None,
    };
    for Variable { name, element, initial, bytes, .. } in globals() {
        let value = |operand: &Operand| match operand {
            Operand::Address(base, offset) => Some(address_of(base)?.wrapping_add(*offset)),
            _ => address_of(operand).or(operand::literal(operand, *element)),
        };
        let values = initial.iter().map(value).collect::<Option<Vec<u64>>>();
        let values = values.ok_or(format!("the initial value of {name} is not emulated"))?;
        let given = values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(element.bytes()));
        let address = address_of(&Operand::Name(name.clone())).unwrap_or_default();
        let memory = heap.range(address, *bytes).map_err(|fault| fault.detail)?;
        memory.iter_mut().zip(given.chain(std::iter::repeat(0))).for_each(|(slot, byte)| *slot = byte);
    }
    let kernels = module.functions.iter().filter(|function| function.is_kernel);
    Ok(kernels.map(|kernel| Translator::kernel(module, scope.clone(), kernel)).collect())
}

struct Translator<'a> {
    module: &'a Module,
    program: Program,
    /// The module's scope comes first, and the innermost last.
    scopes: Vec<Scope>,
    constants: HashMap<u64, Register>,
    /// The functions that are being inlined, each with the label of its end.
    calls: Vec<(&'a str, usize)>,
    /// Of the instruction that is being translated.
    guard: Option<Register>,
    origin: String,
}

impl<'a> Translator<'a> {
    fn kernel(module: &'a Module, globals: Scope, kernel: &'a Function) -> Program {
        let program = Program {
            name: kernel.name.clone(),
            registers: special::COUNT,
            shared: vec![("the dynamic shared array".into(), 0)],
            most_threads: kernel.most_threads.unwrap_or(1024).min(1024),
            ..Program::default()
        };
        let (scopes, constants, calls) = (vec![globals, Scope::new()], HashMap::new(), Vec::new());
        let mut this = Self { module, program, scopes, constants, calls, guard: None, origin: String::new() };
        for parameter in &kernel.parameters {
            let start = this
                .program
                .parameters
                .last()
                .map_or(0, |last| last.end.next_multiple_of(parameter.alignment));
            this.program.parameters.push(start..start + parameter.bytes);
            this.declare(
                &parameter.name,
                Symbol::Variable { window: PARAMETER_WINDOW, address: start as u64 },
            );
        }
        this.block(&kernel.body);
        this.guard = None;
        this.emit(Action::Exit);
        this.program
    }

    fn block(&mut self, statements: &'a [Statement]) {
        self.scopes.push(Scope::new());
        for statement in statements {
            if let Statement::Label(name) = statement {
                let label = self.new_label();
                self.declare(name, Symbol::Label(label));
            }
        }
        for statement in statements {
            match statement {
                Statement::Block(inner) => self.block(inner),
                Statement::Label(name) => {
                    if let Ok(Symbol::Label(label)) = self.look_up(name) {
                        self.place_label(label);
                    }
                }
                Statement::Registers(names) => names.iter().for_each(|name| {
                    let register = self.new_register();
                    self.declare(name, Symbol::Register(register));
                }),
                Statement::Variable(variable) => {
                    let symbol = self.allocate(variable);
                    self.declare(&variable.name, symbol);
                }
                Statement::Instruction(instruction) => self.instruction(instruction),
            }
        }
        self.scopes.pop();
    }

    fn instruction(&mut self, instruction: &'a Instruction) {
        let source = instruction.source.and_then(|(file, line)| Some((self.module.files.get(&file)?, line)));
        let source = source.map(|(file, line)| format!(" at {file}({line})")).unwrap_or_default();
        (self.origin, self.guard) = (format!("`{}`{source}", instruction.opcode), None);
        let (first_step, mut opcode) = (self.program.steps.len(), Opcode::new(&instruction.opcode));
        let guard = instruction.guard.as_ref().map(|guard| self.read(guard, Type::PREDICATE)).transpose();
        let translated = guard.and_then(|guard| {
            self.guard = guard;
            self.dispatch(&mut opcode, &instruction.operands)?;
            opcode.finish()
        });
        if let Err(why) = translated {
            self.program.steps.truncate(first_step);
            self.program.origins.truncate(first_step);
            self.guard = None;
            self.emit(Action::Fail(Code::NOT_SUPPORTED.because(why)));
        }
    }

    fn dispatch(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        match opcode.name {
            "bra" | "ret" | "exit" | "trap" | "call" | "membar" | "fence" | "nanosleep" | "prefetch" => {
                self.control(opcode, operands)
            }
            "ld" | "ldu" | "st" | "atom" | "red" => self.access(opcode, operands),
            "cvta" | "isspacep" => self.convert_address(opcode, operands),
            "bar" | "barrier" => self.barrier(opcode, operands),
            "shfl" | "vote" | "match" | "redux" | "activemask" => self.exchange(opcode, operands),
            "setp" | "set" => self.compare(opcode, operands),
            "selp" => self.apply(operands, opcode.only_type()?, |[a, b, p]| if p & 1 == 1 { a } else { b }),
            "mov" => self.copy(opcode, operands),
            "cvt" => self.convert(opcode, operands),
            _ if opcode.types.first().is_some_and(|first| first.kind == Kind::Float) => {
                self.float(opcode, operands)
            }
            _ => self.integer(opcode, operands),
        }
    }

    /// Makes room for a shared variable, or for one that each thread has, as a function's parameters are.
    fn allocate(&mut self, variable: &Variable) -> Symbol {
        let Program { shared, local_bytes, .. } = &mut self.program;
        if variable.space != Space::Shared {
            let start = local_bytes.next_multiple_of(variable.alignment);
            *local_bytes = start + variable.bytes;
            return Symbol::Variable { window: LOCAL_WINDOW, address: start as u64 };
        }
        // A function that is inlined twice has its shared variables once.
        let name = format!("the shared variable {}", variable.name);
        let known =
            if variable.bytes == 0 { Some(0) } else { shared.iter().position(|known| known.0 == name) };
        let index = known.unwrap_or_else(|| {
            shared.push((name, variable.bytes));
            shared.len() - 1
        });
        Symbol::Variable { window: SHARED_WINDOW, address: shared_address(index) }
    }

    fn declare(&mut self, name: &str, symbol: Symbol) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(name.to_owned(), symbol);
        }
    }

    fn look_up(&mut self, name: &str) -> Result<Symbol> {
        if let Some(&symbol) = self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            return Ok(symbol);
        }
        // A module's shared variables take room only in the kernels that use them.
        let variable = self.module.variables.iter().find(|variable| variable.name == name);
        variable
            .map(|variable| self.allocate(variable))
            .ok_or(format!("{name} is not declared, or not emulated"))
    }

    fn new_register(&mut self) -> Register {
        self.program.registers += 1;
        self.program.registers - 1
    }

    fn new_label(&mut self) -> usize {
        self.program.labels.push(0);
        self.program.labels.len() - 1
    }

    fn place_label(&mut self, label: usize) {
        self.program.labels[label] = self.program.steps.len();
    }

    fn emit(&mut self, action: Action) {
        self.program.steps.push(Step { guard: self.guard, action });
        self.program.origins.push(self.origin.clone());
    }
}
