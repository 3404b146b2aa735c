//! Parse trees: a symbol is a name, a list of one is a constant, and a longer list applies its first item.

use tickstack_kdb::{Atom, Function, Kind, Symbol, Value};

use super::{Control, Expression, Form};
use crate::builtin::op;
use crate::kernel::list::{collect, enlist, items};
use crate::{Result, budget};

const CONTROLS: [Control; 7] =
    [Control::Sequence, Control::Cond, Control::If, Control::Do, Control::While, Control::Return, Control::Signal];

fn head(control: Control) -> Value {
    match control {
        Control::Sequence => Atom::Char(b';').into(),
        Control::Return => Atom::Char(b':').into(),
        Control::Signal => Atom::Char(b'\'').into(),
        Control::Cond => op::CAST,
        Control::If => Value::symbol("if"),
        Control::Do => Value::symbol("do"),
        Control::While => Value::symbol("while"),
    }
}

impl Expression {
    /// The parse tree that evaluates to `value`.
    pub fn quote(value: &Value) -> Value {
        match value {
            Value::List(list) if !list.is_empty() => enlist(value),
            _ if value.type_code().unsigned_abs() == Kind::Symbol as u8 && value.count() > 0 => enlist(value),
            _ => value.clone(),
        }
    }

    /// What `parse` gives.
    pub fn to_tree(&self) -> Value {
        let call =
            |head: Value, args: &[Expression]| collect([head].into_iter().chain(args.iter().map(Expression::to_tree)));
        let named = |name: &Symbol| Value::Atom(Atom::Symbol(name.clone()));
        match &self.form {
            Form::Constant(Value::Function(Function::Composition(parts))) if parts.len() == 2 => {
                Value::list([op::COMPOSE].into_iter().chain(parts.iter().cloned()))
            }
            Form::Constant(value) => Expression::quote(value),
            Form::Name(name) => named(name),
            Form::Apply(function, args) => call(function.to_tree(), args),
            Form::Control(control, parts) => call(head(*control), parts),
            Form::Assign(assignment) => {
                let sign = match (assignment.operator, assignment.global) {
                    (0, false) => Function::Binary(0),
                    (operator, _) => Function::Unary(operator),
                };
                let name = named(&assignment.name);
                let target = if assignment.path.is_empty() { name } else { call(name, &assignment.path) };
                Value::list([Value::Function(sign), target, assignment.value.to_tree()])
            }
        }
    }

    /// Prepares a parse tree, to evaluate it once or many times.
    pub fn from_tree(tree: &Value) -> Result<Expression> {
        budget::tick()?;
        if let Some(name) = tree.as_symbol() {
            return Expression::new(Form::Name(name.clone()), None);
        }
        let is_call = matches!(tree, Value::List(_)) || tree.type_code() == Kind::Symbol as i8;
        let Some(first) = tree.item(0).filter(|_| is_call) else { return Ok(Expression::constant(tree.clone(), None)) };
        if tree.count() == 1 {
            return Ok(Expression::constant(first, None));
        }
        budget::reserve(tree.count(), size_of::<Expression>())?;
        let mut args = items(tree).skip(1).map(|arg| Expression::from_tree(&arg)).collect::<Result<Vec<_>>>()?;
        let control = CONTROLS
            .into_iter()
            .find(|&control| head(control) == first && (control != Control::Cond || args.len() > 2));
        match (control, &first) {
            (Some(control), _) => Expression::new(Form::Control(control, args), None),
            (_, Value::Function(sign @ (Function::Binary(0) | Function::Unary(0..op::FIRST_NAMED))))
                if args.len() == 2 =>
            {
                let (value, target) = (args.remove(1), args.remove(0));
                let operator = if let Function::Unary(number) = sign { *number } else { 0 };
                Expression::assign(target, operator, *sign == Function::Unary(0), value, None)
            }
            _ => Expression::apply(Expression::from_tree(&first)?, args),
        }
    }
}
