//! Expressions. A value is worked out when it is first asked for, so one that no input needs cannot fail.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use hcl::edit::Decorated;
use hcl::edit::expr::{
    BinaryOp, BinaryOperator, Expression, ForExpr, FuncCall, ObjectKey, Traversal, TraversalOperator, UnaryOperator,
};
use hcl::edit::parser::parse_expr;
use rke2w_core::problem::Problem;
use rke2w_core::spec::Environment;

use super::functions;
use super::root::{Assignment, Block, Root};
use super::secrecy::Secrecy;
use super::value::{Gap, Known, Map, Value};

/// The limit on the total size of the values that are computed. A value counts each time that it is computed.
const MAX_WORK_BYTES: usize = 64 << 20;
/// Each value and each evaluation step counts for this much, on top of its text.
const BYTES_PER_STEP: usize = 64;
/// The limit on the nesting of values, and of expressions, including through locals and templates.
const MAX_DEPTH: usize = 256;
/// Terraform's meta-arguments, which are not inputs of the module.
const META_ARGUMENTS: [&str; 6] = ["source", "version", "count", "for_each", "providers", "depends_on"];

/// The names that `for`, `each`, `count` and a template's values bring.
pub type Scope = Map;

pub struct Evaluator<'a> {
    pub root: &'a Root,
    pub environment: &'a dyn Environment,
    pub secrecy: Secrecy,
    /// The variables and locals that have been evaluated, by address.
    settled: RefCell<Map>,
    work: Cell<usize>,
    depth: Cell<usize>,
    /// Whether evaluation is inside an argument of `try` or `can`, where an error in any part fails the argument.
    is_trying: Cell<bool>,
    excess: OnceCell<String>,
}

/// One call of a module, of several if it has `count` or `for_each`.
pub struct Instance {
    pub key: Option<Rc<str>>,
    pub inputs: Map,
}

impl<'a> Evaluator<'a> {
    pub fn new(root: &'a Root, environment: &'a dyn Environment) -> Self {
        let (secrecy, settled, work, depth, is_trying, excess) = Default::default();
        Self { root, environment, secrecy, settled, work, depth, is_trying, excess }
    }

    /// Fails if a limit was exceeded. From then on every value is a gap, so no result may be used.
    pub fn check_limits(&self) -> Result<(), Problem> {
        let hint = "write out the value that is so large or so deep, in a copy of the root";
        self.excess.get().map_or(Ok(()), |excess| Err(Problem::new(excess).hint(hint)))
    }

    pub fn instances(&self, module: &Block) -> Known<Vec<Instance>> {
        let call = |key: Option<Rc<str>>, scope: Scope| {
            self.spend(BYTES_PER_STEP * BYTES_PER_STEP)?;
            let inputs = module.attributes.iter().filter(|(name, _)| !META_ARGUMENTS.contains(&name.as_str()));
            let inputs = inputs.map(|(name, input)| (name.clone(), self.named(name, input, &scope))).collect();
            Ok(Instance { key, inputs })
        };
        let object = |name: &str, entries: &[(&str, &Value)]| {
            let entries = entries.iter().map(|(key, value)| ((*key).to_owned(), Value::clone(value)));
            Scope::from([(name.to_owned(), entries.collect())])
        };
        if let Some(count) = module.attributes.get("count") {
            let indexes = (0..self.eval(count, &Scope::new())?.index()?).map(Value::from);
            return indexes.map(|index| call(Some(index.text()?), object("count", &[("index", &index)]))).collect();
        }
        let Some(each) = module.attributes.get("for_each") else { return Ok(vec![call(None, Scope::new())?]) };
        let pairs = self.eval(each, &Scope::new())?.pairs()?;
        pairs
            .iter()
            .map(|(key, value)| call(Some(key.text()?), object("each", &[("key", key), ("value", value)])))
            .collect()
    }

    pub fn attributes(&self, block: &Block) -> Map {
        block.attributes.iter().map(|(name, value)| (name.clone(), self.named(name, value, &Scope::new()))).collect()
    }

    /// All that the files of variables set, whether the root declares it or not.
    pub fn assignments(&self) -> Map {
        let value = |name: &str| self.secrecy.screen(name, &self.assigned(name).map_or(Value::Null, Value::from));
        self.root.assignments.keys().map(|name| (name.clone(), value(name))).collect()
    }

    fn named(&self, name: &str, expression: &Expression, scope: &Scope) -> Value {
        let value = self.eval(expression, scope).and_then(|value| self.paid(value));
        self.secrecy.screen(name, &value.into())
    }

    pub(super) fn eval(&self, expression: &Expression, scope: &Scope) -> Known<Value> {
        self.spend(BYTES_PER_STEP)?;
        self.deeper(|| self.step(expression, scope)?.known())
    }

    pub(super) fn deeper<T>(&self, work: impl FnOnce() -> Known<T>) -> Known<T> {
        if self.depth.get() == MAX_DEPTH {
            return Err(self.too_deep());
        }
        self.depth.update(|depth| depth + 1);
        let result = work();
        self.depth.update(|depth| depth - 1);
        result
    }

    fn step(&self, expression: &Expression, scope: &Scope) -> Known<Value> {
        let eval = |expression: &Expression| self.eval(expression, scope);
        match expression {
            Expression::Null(_) => Ok(Value::Null),
            Expression::Bool(flag) => Ok(Value::Bool(**flag)),
            Expression::Number(number) => Ok(number.as_f64().map_or(Value::Null, Value::Number)),
            Expression::String(text) => self.paid(text.as_str().into()),
            Expression::Array(items) => self.paid(items.iter().map(|item| Value::from(eval(item))).collect()),
            Expression::Object(entries) => {
                let entry = |key: &ObjectKey, value| {
                    let key = match key {
                        ObjectKey::Ident(name) => name.as_str().to_owned(),
                        ObjectKey::Expression(key) => self.key(key, scope)?,
                    };
                    let value = self.named(&key, value, scope);
                    Ok((key, value))
                };
                entries.iter().map(|(key, value)| entry(key, value.expr())).collect()
            }
            Expression::StringTemplate(template) => self.template(template, scope),
            Expression::HeredocTemplate(heredoc) => self.heredoc(heredoc, scope),
            Expression::Parenthesis(inner) => eval(inner.inner()),
            Expression::Variable(name) => scope
                .get(name.as_str())
                .cloned()
                .ok_or_else(|| Gap::error(format!("`{}` is not defined", name.as_str()))),
            Expression::Conditional(it) => {
                eval(if self.holds(&it.cond_expr, scope)? { &it.true_expr } else { &it.false_expr })
            }
            Expression::UnaryOp(it) => match *it.operator {
                UnaryOperator::Not => Ok(Value::Bool(!self.holds(&it.expr, scope)?)),
                UnaryOperator::Neg => Ok(Value::Number(0.0 - Value::from(eval(&it.expr)).number()?)),
            },
            Expression::BinaryOp(operation) => self.binary(operation, scope).map_err(Gap::without_draft),
            Expression::FuncCall(call) => self.call(call, scope),
            Expression::Traversal(traversal) => self.traversal(traversal, scope),
            Expression::ForExpr(comprehension) => self.paid(self.comprehend(comprehension, scope)?),
        }
    }

    pub(super) fn holds(&self, condition: &Expression, scope: &Scope) -> Known<bool> {
        Value::from(self.eval(condition, scope)).flag()
    }

    fn key(&self, key: &Expression, scope: &Scope) -> Known<String> {
        self.eval(key, scope).and_then(|key| key.text()).map(|key| key.to_string()).map_err(Gap::without_draft)
    }

    fn binary(&self, BinaryOp { lhs_expr, operator, rhs_expr, .. }: &BinaryOp, scope: &Scope) -> Known<Value> {
        let [left, right] = [lhs_expr, rhs_expr].map(|side| Value::from(self.eval(side, scope)));
        let numbers = || Ok::<_, Gap>((left.number()?, right.number()?));
        let compare = |holds: fn(&f64, &f64) -> bool| numbers().map(|(a, b)| Value::Bool(holds(&a, &b)));
        let compute = |operation: fn(f64, f64) -> f64| match numbers().map(|(a, b)| operation(a, b))? {
            number if number.is_finite() => Ok(Value::Number(number)),
            _ => Err(Gap::error("it divides by zero, or is too large a number")),
        };
        // One side can decide, whatever the other is.
        let logic = |decisive: bool| match (left.flag(), right.flag()) {
            (Ok(side), _) | (_, Ok(side)) if side == decisive => Ok(Value::Bool(decisive)),
            (left, right) => left.and(right).map(Value::Bool),
        };
        let is_equal = || self.paid(left.clone())?.equals(&self.paid(right.clone())?);
        match **operator {
            BinaryOperator::Eq => is_equal().map(Value::Bool),
            BinaryOperator::NotEq => is_equal().map(|is_equal| Value::Bool(!is_equal)),
            BinaryOperator::Less => compare(f64::lt),
            BinaryOperator::LessEq => compare(f64::le),
            BinaryOperator::Greater => compare(f64::gt),
            BinaryOperator::GreaterEq => compare(f64::ge),
            BinaryOperator::Plus => compute(|a, b| a + b),
            BinaryOperator::Minus => compute(|a, b| a - b),
            BinaryOperator::Mul => compute(|a, b| a * b),
            BinaryOperator::Div => compute(|a, b| a / b),
            BinaryOperator::Mod => compute(|a, b| a % b),
            BinaryOperator::And => logic(false),
            BinaryOperator::Or => logic(true),
        }
    }

    fn call(&self, call: &FuncCall, scope: &Scope) -> Known<Value> {
        let name = call.name.name.as_str();
        if call.name.is_namespaced() {
            return Err(Gap::unknown(format!("{name}() is a provider's function")));
        }
        let catches = matches!(name, "try" | "can");
        let was_trying = self.is_trying.replace(self.is_trying.get() || catches);
        let mut arguments: Vec<Value> = call.args.iter().map(|argument| self.eval(argument, scope).into()).collect();
        self.is_trying.set(was_trying);
        if let Some(last) = arguments.pop_if(|_| call.args.expand_final()) {
            arguments.extend_from_slice(last.list()?);
        }
        // These functions take no longer for a large argument and are called in loops, so their arguments are not
        // weighed.
        let is_lookup = matches!(name, "lookup" | "element");
        if !is_lookup {
            arguments.iter().try_for_each(|argument| self.weigh(argument, 0))?;
        }
        if was_trying && !catches && !is_lookup && arguments.iter().any(functions::has_error) {
            return Err(Gap::error(format!("an argument of {name}() fails")));
        }
        self.paid(match (name, &*arguments) {
            ("sensitive", [value]) => self.secrecy.conceal(value),
            ("yamldecode" | "jsondecode", [text]) => self.secrecy.screen("", &text.decode()?),
            ("file", [path]) => self.file(path)?,
            ("filebase64", [path]) => Value::Encoded(self.file(path)?.into()),
            ("fileexists", [path]) => self.file_exists(path)?,
            ("fileset", [folder, pattern]) => self.file_set(folder, pattern)?,
            ("templatefile", [path, values]) => self.template_file(path, values)?,
            _ => functions::call(name, &arguments)?,
        })
    }

    fn traversal(&self, Traversal { expr, operators, .. }: &Traversal, scope: &Scope) -> Known<Value> {
        let attribute = |index: usize| match operators.get(index).map(|operator| &**operator) {
            Some(TraversalOperator::GetAttr(name)) => Some(name.as_str()),
            _ => None,
        };
        let head = expr.as_variable().map(|name| name.as_str()).filter(|name| !scope.contains_key(*name));
        let Some((head, name)) = head.zip(attribute(0)) else {
            return self.traverse(self.eval(expr, scope).into(), operators, scope);
        };
        let start = match head {
            "var" => self.settle(format!("var.{name}"), || self.variable(name)),
            "local" => self.settle(format!("local.{name}"), || self.local(name)),
            "path" => ".".into(),
            "module" => return Err(Gap::Output(name.into())),
            _ => {
                let rest = attribute(1).map(|attribute| format!(".{attribute}")).unwrap_or_default();
                return Err(Gap::unknown(format!("only Terraform knows {head}.{name}{rest}")));
            }
        };
        self.traverse(start, &operators[1..], scope)
    }

    fn traverse(
        &self,
        mut value: Value,
        mut operators: &[Decorated<TraversalOperator>],
        scope: &Scope,
    ) -> Known<Value> {
        while let Some((operator, rest)) = operators.split_first() {
            self.spend(BYTES_PER_STEP)?;
            // How many of the operators that follow a splat are applied to each of its items.
            let mut reach = 0;
            value = match &**operator {
                TraversalOperator::GetAttr(name) => value.get(&name.as_str().into())?,
                TraversalOperator::Index(key) => value.get(&self.eval(key, scope).into())?,
                TraversalOperator::LegacyIndex(index) => value.get(&Value::Number(**index as f64))?,
                splat => {
                    let is_full = matches!(splat, TraversalOperator::FullSplat(_));
                    reach =
                        rest.iter().take_while(|it| is_full || matches!(***it, TraversalOperator::GetAttr(_))).count();
                    let items = match value.known()? {
                        Value::Null => Rc::from([]),
                        Value::List(items) | Value::Set(items) => items,
                        single => Rc::from([single]),
                    };
                    let apply = |item: &Value| self.deeper(|| self.traverse(item.clone(), &rest[..reach], scope));
                    self.paid(items.iter().map(|item| Value::from(apply(item))).collect())?
                }
            };
            operators = &rest[reach..];
        }
        Ok(value)
    }

    fn settle(&self, address: String, work_out: impl FnOnce() -> Known<Value>) -> Value {
        if let Some(value) = self.settled.borrow().get(&address) {
            return value.clone();
        }
        // This gap stands in for the value while it is evaluated, so only a cycle reads it. `try` does not catch a
        // cycle.
        let cycle = Gap::unknown(format!("{address} depends on itself"));
        self.settled.borrow_mut().insert(address.clone(), Value::Gap(cycle));
        // The value is cached, so it must not depend on whether its first use is inside `try`.
        let was_trying = self.is_trying.replace(false);
        let value = self.secrecy.screen_whole(&address, &work_out().and_then(|value| self.paid(value)).into());
        self.is_trying.set(was_trying);
        self.settled.borrow_mut().insert(address, value.clone());
        value
    }

    fn local(&self, name: &str) -> Known<Value> {
        let local = self.root.locals.get(name).ok_or_else(|| Gap::unknown(format!("local.{name} is not defined")))?;
        self.eval(local, &Scope::new())
    }

    fn variable(&self, name: &str) -> Known<Value> {
        let attribute = |key: &str| self.root.variables.get(name).and_then(|variable| variable.attributes.get(key));
        let says = |key: &str, flag: bool| attribute(key).is_some_and(|it| self.holds(it, &Scope::new()) == Ok(flag));
        let exported = || {
            let text = self.environment.variable(&format!("TF_VAR_{name}"))?;
            // As in Terraform, only a collection is written as an expression.
            Some(match attribute("type") {
                Some(Expression::FuncCall(_)) => parse_expr(&text)
                    .map_err(|_| Gap::unknown(format!("TF_VAR_{name} is not valid HCL")))
                    .and_then(|expression| self.eval(&expression, &Scope::new())),
                _ => Ok(text.into()),
            })
        };
        let given =
            self.assigned(name).or_else(exported).filter(|it| *it != Ok(Value::Null) || !says("nullable", false));
        let value = given.or_else(|| Some(self.eval(attribute("default")?, &Scope::new())));
        let mut value =
            value.ok_or_else(|| Gap::unknown(format!("var.{name} has no value, which --var-file can give")))??;
        if let Some(constraint) = attribute("type") {
            value = self.conform(&value, constraint).into();
        }
        Ok(if says("sensitive", true) || says("ephemeral", true) { self.secrecy.conceal(&value) } else { value })
    }

    fn assigned(&self, name: &str) -> Option<Known<Value>> {
        Some(match self.root.assignments.get(name)? {
            Assignment::Native(expression) => self.eval(expression, &Scope::new()),
            Assignment::Json(value) => Ok(value.clone()),
        })
    }

    /// Calls `visit` with the scope of each round of a `for`.
    pub(super) fn rounds(
        &self,
        (key_name, value_name): (Option<&str>, &str),
        collection: &Expression,
        scope: &Scope,
        mut visit: impl FnMut(&Scope) -> Known<()>,
    ) -> Known<()> {
        let pairs = Value::from(self.eval(collection, scope)).pairs()?;
        self.spend(BYTES_PER_STEP * (pairs.len() + scope.len()))?;
        let mut scope = scope.clone();
        pairs.into_iter().try_for_each(|(key, value)| {
            scope.extend(key_name.map(|name| (name.to_owned(), key)));
            scope.insert(value_name.to_owned(), value);
            visit(&scope)
        })
    }

    fn comprehend(&self, it: &ForExpr, scope: &Scope) -> Known<Value> {
        let (mut items, mut groups) = (Vec::new(), BTreeMap::<String, Vec<Value>>::new());
        let names = (it.intro.key_var.as_ref().map(|name| name.as_str()), it.intro.value_var.as_str());
        self.rounds(names, &it.intro.collection_expr, scope, |scope| {
            if it.cond.as_ref().map_or(Ok(true), |condition| self.holds(&condition.expr, scope))? {
                let value = self.eval(&it.value_expr, scope).into();
                match &it.key_expr {
                    Some(key) => groups.entry(self.key(key, scope)?).or_default().push(value),
                    None => items.push(value),
                }
            }
            Ok(())
        })?;
        let entry = |(key, mut values): (String, Vec<Value>)| match (it.grouping, values.len()) {
            (true, _) => Ok((key, values.into_iter().collect())),
            (false, 1) => Ok((key, values.remove(0))),
            (false, _) => Err(Gap::error("a `for` gives one key twice")),
        };
        if it.key_expr.is_some() { groups.into_iter().map(entry).collect() } else { Ok(items.into_iter().collect()) }
    }

    pub(super) fn paid(&self, value: Value) -> Known<Value> {
        self.weigh(&value, 0).map(|()| value)
    }

    /// Counts the expanded size of a value against the limit. Values share their parts, so a few lines can make one
    /// that is too large to write out.
    fn weigh(&self, value: &Value, depth: usize) -> Known<()> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep());
        }
        self.spend(BYTES_PER_STEP)?;
        let weigh_map = |map: &Map| {
            map.iter().try_for_each(|(key, value)| self.spend(key.len()).and_then(|()| self.weigh(value, depth + 1)))
        };
        match value {
            Value::Text(text) | Value::Secret(text) | Value::Gap(Gap::Draft { text, .. }) => self.spend(text.len()),
            Value::File(file) => {
                self.weigh(&file.text.clone().map(Value::Text).into(), depth).and(weigh_map(&file.values))
            }
            Value::Encoded(inner) => self.weigh(inner, depth + 1),
            Value::List(items) | Value::Set(items) => items.iter().try_for_each(|item| self.weigh(item, depth + 1)),
            Value::Map(map) => weigh_map(map),
            _ => Ok(()),
        }
    }

    pub(super) fn spend(&self, bytes: usize) -> Known<()> {
        self.work.update(|work| work.saturating_add(bytes));
        if self.work.get() > MAX_WORK_BYTES {
            return Err(self
                .give_up(|| format!("the root's expressions make more than {} MiB of values", MAX_WORK_BYTES >> 20)));
        }
        Ok(())
    }

    fn too_deep(&self) -> Gap {
        self.give_up(|| format!("the root's expressions or values are nested more than {MAX_DEPTH} deep"))
    }

    fn give_up(&self, excess: impl FnOnce() -> String) -> Gap {
        self.work.set(usize::MAX);
        Gap::unknown(self.excess.get_or_init(excess))
    }
}
