//! Reads the assignments of an RC file as a shell would, and runs nothing. No condition is evaluated: a variable that a
//! command may or may not change has no known value after it.

mod builtins;
#[cfg(test)]
mod tests;
mod variables;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

pub use self::variables::{Assignment, Value};
use self::variables::{BYTES_PER_CHANGE, Change, Variables};
use self::words::{Operator, Token, Word, Words};
use super::yaml::Mistake;

#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    Malformed(Mistake),
    /// A command, so described, could set any variable.
    NeedsShell {
        line: usize,
        command: &'static str,
    },
}

impl From<Mistake> for Fault {
    fn from(mistake: Mistake) -> Self {
        Self::Malformed(mistake)
    }
}

/// The variables that the file sets. `environment` is used only to expand `$NAME` in the file.
pub fn parse(text: &str, environment: &[(String, String)]) -> Result<BTreeMap<String, Assignment>, Fault> {
    let mut shell = Shell {
        input: Words::new(text),
        variables: Variables::inheriting(environment),
        command: Vec::new(),
        link: Link::First,
        blocks: Vec::new(),
        functions: Functions::default(),
        empty_variable: None,
        has_ended: false,
    };
    while !shell.has_ended {
        match shell.token()? {
            Some(Token::Word(word)) => shell.word(word)?,
            Some(Token::Operator(operator)) => shell.operator(operator)?,
            None => shell.end()?,
        }
    }
    Ok(shell.variables.into_assignments())
}

/// How a command is tied to the one before it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    First,
    /// After `&&` and a command that cannot fail.
    AfterSuccess,
    /// After `&&` and any other command.
    IfSuccess,
    /// After `||`, `|` or `!`.
    Other,
}

/// The functions that the file has defined. A call of any may make the changes of all.
#[derive(Default)]
struct Functions {
    names: BTreeSet<String>,
    changes: Vec<(Change, usize)>,
    /// While a definition is read: how many blocks are around it.
    depth: Option<usize>,
}

struct Shell<'a> {
    input: Words<'a>,
    variables: Variables,
    /// The words of the command that is being read, without the assignments before them.
    command: Vec<Word<'a>>,
    link: Link,
    /// The conditions, loops and groups around the command: the word that will close each, and the line that opened it.
    blocks: Vec<(&'static str, usize)>,
    functions: Functions,
    /// A variable that the last command tested for being empty, and whether the next one runs only if it is. Downloaded
    /// files unset it then, which changes no login.
    empty_variable: Option<(&'a str, bool)>,
    has_ended: bool,
}

impl<'a> Shell<'a> {
    fn token(&mut self) -> Result<Option<Token<'a>>, Mistake> {
        self.input.token(&mut self.variables)
    }

    fn mistake(&self, cause: String) -> Fault {
        Mistake { line: self.input.line, cause }.into()
    }

    fn word(&mut self, word: Word<'a>) -> Result<(), Fault> {
        if !self.command.is_empty() {
            self.command.push(word);
            return Ok(());
        }
        match word.written {
            "if" => self.open("fi"),
            "while" | "until" => self.open("done"),
            "{" => self.open("}"),
            "for" | "select" => {
                self.open("done");
                if let Some(Token::Word(name)) = self.token()? {
                    self.variables.pending.insert(name.text, (Value::Computed, name.line));
                }
            }
            "case" => {
                self.open("esac");
                self.skip_patterns()?;
            }
            "fi" | "done" | "esac" | "}" => self.close(word.written)?,
            "then" => self.empty_variable = self.empty_variable.map(|(name, _)| (name, true)),
            "else" | "elif" | "do" | "time" => self.empty_variable = None,
            "!" => self.link = Link::Other,
            "function" => {
                if let Some(Token::Word(name)) = self.token()? {
                    self.define(name);
                }
            }
            "[[" => self.read_test(word)?,
            _ if builtins::is_assignment(&word) => {
                let assignment = builtins::assignment(&word).map(|(name, value)| (name, (value, word.line)));
                self.variables.pending.extend(assignment);
            }
            _ => {
                // An assignment before a command's name outlasts that command only in some shells.
                self.variables.pending.values_mut().for_each(|(value, _)| *value = Value::Computed);
                self.command.push(word);
            }
        }
        Ok(())
    }

    fn operator(&mut self, operator: Operator) -> Result<(), Fault> {
        if operator == Operator::Open {
            return self.parenthesis();
        }
        self.finish_command(operator)?;
        match (operator, self.blocks.last()) {
            (Operator::Close, _) => self.close(")"),
            (Operator::EndOfArm, Some(("esac", _))) => self.skip_patterns(),
            (Operator::EndOfArm, _) => Err(self.mistake("there is a `;;` outside `case`".into())),
            _ => Ok(()),
        }
    }

    fn end(&mut self) -> Result<(), Fault> {
        self.finish_command(Operator::End)?;
        self.has_ended = true;
        match self.blocks.last() {
            Some(&(closer, line)) => Err(Mistake { line, cause: format!("a closing `{closer}` is missing") }.into()),
            None => Ok(()),
        }
    }

    fn open(&mut self, closer: &'static str) {
        self.blocks.push((closer, self.input.line));
        (self.link, self.empty_variable) = (Link::First, None);
    }

    fn close(&mut self, closer: &str) -> Result<(), Fault> {
        if self.blocks.pop().is_none_or(|(expected, _)| expected != closer) {
            return Err(self.mistake(format!("nothing is open that `{closer}` could close")));
        }
        self.functions.depth.take_if(|depth| *depth >= self.blocks.len());
        (self.link, self.empty_variable) = (Link::First, None);
        Ok(())
    }

    /// A `(` starts a subshell, or the `()` of a function's definition.
    fn parenthesis(&mut self) -> Result<(), Fault> {
        let is_empty_pair = self.input.eat_closing_parenthesis();
        match (self.command.pop(), is_empty_pair) {
            (None, true) => {}
            (None, false) if self.variables.pending.is_empty() => self.open(")"),
            (Some(name), true) if self.command.is_empty() => self.define(name),
            _ => return Err(self.mistake("there is a `(` where no shell takes one".into())),
        }
        Ok(())
    }

    fn define(&mut self, name: Word) {
        self.functions.names.insert(name.text);
        self.functions.depth.get_or_insert(self.blocks.len());
    }

    /// Skips to the commands of the next arm of a `case`, or past its end.
    fn skip_patterns(&mut self) -> Result<(), Fault> {
        loop {
            match self.token()? {
                Some(Token::Word(word)) if word.written == "esac" => return self.close("esac"),
                Some(Token::Operator(Operator::Close)) | None => return Ok(()),
                Some(_) => {}
            }
        }
    }

    /// Reads `[[ … ]]`, inside which operators do not end the command.
    fn read_test(&mut self, opening: Word<'a>) -> Result<(), Fault> {
        let line = opening.line;
        self.command.push(opening);
        while self.command.last().is_some_and(|word| word.written != "]]") {
            match self.token()? {
                Some(Token::Word(word)) => self.command.push(word),
                Some(Token::Operator(_)) => self.link = Link::Other,
                None => return Err(Mistake { line, cause: "a closing `]]` is missing".into() }.into()),
            }
        }
        Ok(())
    }

    fn finish_command(&mut self, operator: Operator) -> Result<(), Fault> {
        let (words, assignments) = (take(&mut self.command), take(&mut self.variables.pending));
        if words.is_empty() && assignments.is_empty() && operator == Operator::End {
            return Ok(());
        }
        refuse_spaced_assignment(&words)?;
        // A command in a pipeline or in the background has a shell of its own.
        let is_sure = self.blocks.is_empty()
            && matches!(self.link, Link::First | Link::AfterSuccess)
            && !matches!(operator, Operator::Pipe | Operator::Background);

        let is_known = |value: &Value| *value != Value::Computed;
        let cannot_fail = match words.first() {
            Some(command) => matches!(command.written, "export" | "unset"),
            None => !assignments.is_empty() && assignments.values().all(|(value, _)| is_known(value)),
        };
        let mut changes: Vec<_> =
            assignments.into_iter().map(|(name, (value, line))| (Change::Set(name, value), line)).collect();
        // `&` sends all of `a && b` to the background.
        if operator == Operator::Background && self.link != Link::First {
            changes.push((Change::UnsetAny, self.input.line));
        }
        self.make(changes, is_sure)?;
        let wrappers = words.iter().take_while(|word| matches!(word.written, "command" | "builtin")).count();
        if let [command, arguments @ ..] = &words[wrappers..] {
            self.run(command, arguments, is_sure)?;
        }

        let tested = builtins::tested_for_emptiness(&words).filter(|_| self.link != Link::Other);
        self.empty_variable = match operator {
            Operator::And | Operator::End => tested.map(|name| (name, operator == Operator::And)),
            _ => None,
        };
        self.link = match operator {
            Operator::And if is_sure && cannot_fail => Link::AfterSuccess,
            Operator::And => Link::IfSuccess,
            Operator::Or | Operator::Pipe => Link::Other,
            _ => Link::First,
        };
        Ok(())
    }

    fn run(&mut self, command: &Word, arguments: &[Word], is_sure: bool) -> Result<(), Fault> {
        let is_in_function = self.functions.depth.is_some();
        match (command.text.as_str(), arguments) {
            (name, _) if self.functions.names.contains(name) && !is_in_function => {
                for (change, line) in &self.functions.changes {
                    self.variables.spend(BYTES_PER_CHANGE, command.line)?;
                    self.variables.change(change, *line, false)?;
                }
            }
            ("return" | "exit", _) if is_sure => self.has_ended = true,
            ("return", _) if !is_in_function => self.variables.change(&Change::MayReturn, command.line, false)?,
            ("unset", [name]) if self.empty_variable == Some((name.written, true)) => {}
            _ => self.make(builtins::changes(command, arguments), is_sure)?,
        }
        Ok(())
    }

    fn make(&mut self, changes: Vec<(Change, usize)>, is_sure: bool) -> Result<(), Fault> {
        if self.functions.depth.is_some() {
            self.functions.changes.extend(changes);
            return Ok(());
        }
        changes.iter().try_for_each(|(change, line)| self.variables.change(change, *line, is_sure))
    }
}

/// No shell accepts `NAME = value`, and skipping the line would log in without that setting.
fn refuse_spaced_assignment(words: &[Word]) -> Result<(), Mistake> {
    let mut words = words.iter().skip_while(|word| word.text == "export");
    match words.next().zip(words.next()) {
        Some((name, next))
            if name.text.starts_with("OS_") && !name.text.contains('=') && next.text.starts_with('=') =>
        {
            Err(Mistake { line: name.line, cause: "there is a space before the `=`".into() })
        }
        _ => Ok(()),
    }
}
