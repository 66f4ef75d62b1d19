//! Branches, calls and the end of a thread.

use super::{
    Opcode, Result, Scope, Symbol, Translator,
    operand::{exactly, members},
};
use crate::{
    fault::Code,
    program::{Action, Register},
    ptx::{Operand, Type},
};

impl Translator<'_> {
    pub(super) fn control(&mut self, opcode: &mut Opcode, operands: &[Operand]) -> Result {
        opcode.take("uni");
        match (opcode.name, self.calls.last()) {
            ("bra", _) => match exactly(operands)? {
                [Operand::Name(name)] if let Symbol::Label(label) = self.look_up(name)? => {
                    self.emit(Action::Branch(label))
                }
                [target] => return Err(format!("{target:?} is no label")),
            },
            ("ret", Some(&(_, end))) => self.emit(Action::Branch(end)),
            ("ret" | "exit", _) => self.emit(Action::Exit),
            ("trap", _) => self.emit(Action::Fail(Code::LAUNCH_FAILED.because("the kernel trapped"))),
            ("call", _) => self.call(operands)?,
            // Every write is seen at once, and no time passes, so fences and hints have nothing to do.
            (name, _) => {
                self.program.has_fences |= matches!(name, "membar" | "fence");
                opcode.ignore(|_| true);
            }
        }
        Ok(())
    }

    fn call(&mut self, operands: &[Operand]) -> Result {
        let (results, name, arguments) = match operands {
            [Operand::Name(name)] => (&[][..], name, &[][..]),
            [Operand::Name(name), arguments] => (&[][..], name, members(arguments)),
            [results, Operand::Name(name), arguments] => (members(results), name, members(arguments)),
            _ => return Err("calls through pointers are not emulated".into()),
        };
        let Some(function) = self.module.functions.iter().find(|function| function.name == *name) else {
            return self.call_driver(name, arguments);
        };
        if self.calls.iter().any(|(caller, _)| caller == name) {
            return Err(format!("{name} is recursive, which is not emulated"));
        }
        // The function's parameters are the caller's variables under other names.
        let mut scope = Scope::new();
        for (own, given) in
            function.results.iter().zip(results).chain(function.parameters.iter().zip(arguments))
        {
            let Operand::Name(given) = given else { return Err(format!("{given:?} is no parameter")) };
            scope.insert(own.name.clone(), self.look_up(given)?);
        }
        let end = self.new_label();
        if let Some(guard) = self.guard.take() {
            self.guard = Some(self.derive([guard], |[p]| !p));
            self.emit(Action::Branch(end));
        }
        let callers = self.scopes.split_off(1);
        self.scopes.push(scope);
        self.calls.push((&function.name, end));
        self.block(&function.body);
        self.calls.pop();
        self.scopes.splice(1.., callers);
        self.place_label(end);
        Ok(())
    }

    /// The functions that a driver links in.
    fn call_driver(&mut self, name: &str, arguments: &[Operand]) -> Result {
        let action = match (name, arguments) {
            ("vprintf", [format, values]) => {
                Action::Print { format: self.pointer_in(format)?, arguments: self.pointer_in(values)? }
            }
            ("__assertfail", [text, ..]) => Action::FailAssertion { text: self.pointer_in(text)? },
            _ => return Err(format!("the function {name} is not emulated")),
        };
        self.emit(action);
        Ok(())
    }

    fn pointer_in(&mut self, parameter: &Operand) -> Result<Register> {
        let register = self.new_register();
        let load =
            self.load(vec![register], Type::U64, &Operand::Address(Box::new(parameter.clone()), 0), None)?;
        self.emit(Action::Access(load));
        Ok(register)
    }
}
