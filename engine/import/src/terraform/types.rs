//! A variable's type constraint, which converts its value and supplies the defaults of `optional`.

use hcl::edit::expr::{Expression, Object, ObjectKey};

use super::eval::{Evaluator, Scope};
use super::value::{Known, Value};

impl Evaluator<'_> {
    pub(super) fn conform(&self, value: &Value, constraint: &Expression) -> Known<Value> {
        let call = match (value, constraint) {
            (Value::Null | Value::Gap(_) | Value::Secret(_), _) => return Ok(value.clone()),
            (_, Expression::FuncCall(call)) => call,
            _ => {
                return match constraint.as_variable().map(|name| name.as_str()) {
                    Some("string") => value.text().map(Value::Text),
                    Some("number") => value.number().map(Value::Number),
                    Some("bool") => value.flag().map(Value::Bool),
                    _ => Ok(value.clone()),
                };
            }
        };
        let Some(inner) = call.args.get(0) else { return Ok(value.clone()) };
        let conform = |value: &Value| Value::from(self.conform(value, inner));
        match (call.name.name.as_str(), inner) {
            ("optional", _) => self.conform(value, inner),
            ("list", _) => Ok(value.list()?.iter().map(conform).collect()),
            // A set is sorted by its items. A secret item cannot be read for sorting, so such a set keeps its order.
            ("set", _) => {
                let items: Vec<_> = value.list()?.iter().map(conform).collect();
                Value::set(items.clone()).or_else(|_| Ok(Value::Set(items.into())))
            }
            ("map", _) => Ok(value.map()?.iter().map(|(key, value)| (key.clone(), conform(value))).collect()),
            ("object", Expression::Object(attributes)) => self.conform_object(value, attributes),
            _ => Ok(value.clone()),
        }
    }

    /// Attributes that the type does not name are dropped, as Terraform does.
    fn conform_object(&self, value: &Value, attributes: &Object) -> Known<Value> {
        let given = value.map()?;
        let attribute = |key: &ObjectKey, constraint: &Expression| {
            let name = key.as_ident().map(|name| name.as_str()).or_else(|| key.as_expr()?.as_str()).unwrap_or_default();
            let default = constraint.as_func_call().and_then(|optional| optional.args.get(1));
            let value = match (given.get(name), default) {
                (None | Some(Value::Null), Some(default)) => self.eval(default, &Scope::new()).into(),
                (value, _) => value.cloned().unwrap_or(Value::Null),
            };
            Ok((name.to_owned(), self.conform(&self.paid(value)?, constraint).into()))
        };
        attributes.iter().map(|(key, constraint)| attribute(key, constraint.expr())).collect()
    }
}
