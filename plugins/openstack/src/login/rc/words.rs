//! Splits shell text into words and operators. Comments, redirections and here-documents are dropped.

use super::variables::{Value, Variables, is_name_part};
use crate::login::yaml::Mistake;

const MAX_VALUE_BYTES: usize = 64 << 10;

/// Of two that start alike, the longer comes first.
const OPERATORS: [(&str, Operator); 11] = [
    (";;&", Operator::EndOfArm),
    (";;", Operator::EndOfArm),
    (";&", Operator::EndOfArm),
    (";", Operator::End),
    ("&&", Operator::And),
    ("&", Operator::Background),
    ("||", Operator::Or),
    ("|&", Operator::Pipe),
    ("|", Operator::Pipe),
    ("(", Operator::Open),
    (")", Operator::Close),
];
const REDIRECTIONS: [&str; 12] = ["<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"];

pub enum Token<'a> {
    Word(Word<'a>),
    Operator(Operator),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    /// A semicolon, or the end of a line.
    End,
    /// The end of an arm of `case`.
    EndOfArm,
    And,
    Or,
    Pipe,
    Background,
    Open,
    Close,
}

pub struct Word<'a> {
    /// The word as the file has it.
    pub written: &'a str,
    /// The word with its quotes removed and its variables expanded.
    pub text: String,
    pub line: usize,
    /// A part of the text is missing, because only a shell could work it out.
    pub computed: bool,
}

impl Word<'_> {
    /// The value of the text from this byte on.
    pub fn value_from(&self, start: usize) -> Value {
        if self.computed { Value::Computed } else { Value::Text(self.text[start..].to_owned()) }
    }
}

/// Where an expansion appears.
#[derive(Clone, Copy)]
struct Context {
    is_quoted: bool,
    /// A default inside a default is not evaluated, which bounds the recursion.
    is_default: bool,
}

pub struct Words<'a> {
    rest: &'a str,
    pub line: usize,
    /// The last lines of the here-documents that start on the next line, and whether tabs may stand before each.
    here_documents: Vec<(String, bool)>,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text, line: 1, here_documents: Vec::new() }
    }

    /// Returns `None` at the end of the file.
    pub fn token(&mut self, variables: &mut Variables) -> Result<Option<Token<'a>>, Mistake> {
        loop {
            self.skip_blanks();
            if self.peek() == Some('#') {
                self.skip_comment();
            }
            let line = self.line;
            if self.rest.is_empty() {
                return Ok(None);
            } else if self.eat("\n") {
                self.skip_here_documents()?;
                return Ok(Some(Token::Operator(Operator::End)));
            } else if self.rest.starts_with("((") {
                // Arithmetic is a command of one word.
                self.next();
                self.skip_to(')')?;
                return Ok(Some(Token::Word(Word { written: "((", text: "((".into(), line, computed: false })));
            } else if self.eat("<(") || self.eat(">(") {
                self.skip_to(')')?;
            } else if !self.skip_redirection(variables)? {
                return Ok(Some(match OPERATORS.iter().find(|(text, _)| self.eat(text)) {
                    Some((_, operator)) => Token::Operator(*operator),
                    None => Token::Word(self.word(variables)?),
                }));
            }
        }
    }

    /// Takes a `)` if that comes next.
    pub fn eat_closing_parenthesis(&mut self) -> bool {
        self.skip_blanks();
        self.eat(")")
    }

    fn peek(&self) -> Option<char> {
        self.rest.chars().next()
    }

    fn next(&mut self) -> Option<char> {
        let next = self.peek()?;
        self.rest = &self.rest[next.len_utf8()..];
        self.line += usize::from(next == '\n');
        Some(next)
    }

    fn next_if(&mut self, is_wanted: impl Fn(char) -> bool) -> Option<char> {
        self.peek().filter(|&next| is_wanted(next)).and_then(|_| self.next())
    }

    fn eat(&mut self, wanted: &str) -> bool {
        let is_next = self.rest.starts_with(wanted);
        if is_next {
            wanted.chars().for_each(|_| _ = self.next());
        }
        is_next
    }

    /// The next character, or `None` at `closer`. It is an error at `line` if the file ends first.
    fn before(&mut self, closer: char, line: usize) -> Result<Option<char>, Mistake> {
        let next = self.next().ok_or_else(|| Mistake { line, cause: format!("a closing {closer} is missing") })?;
        Ok((next != closer).then_some(next))
    }

    fn skip_blanks(&mut self) {
        while self.eat(" ") || self.eat("\t") || self.eat("\\\n") {}
    }

    fn skip_comment(&mut self) {
        while self.next_if(|next| next != '\n').is_some() {}
    }

    fn skip_redirection(&mut self, variables: &mut Variables) -> Result<bool, Mistake> {
        let after_number = self.rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let Some((operator, rest)) = REDIRECTIONS.iter().find_map(|it| Some((*it, after_number.strip_prefix(it)?)))
        else {
            return Ok(false);
        };
        self.rest = rest;
        self.skip_blanks();
        let target = self.word(variables)?.written;
        if operator == "<<" || operator == "<<-" {
            self.here_documents.push((target.replace(['\'', '"', '\\'], ""), operator == "<<-"));
        }
        Ok(true)
    }

    fn skip_here_documents(&mut self) -> Result<(), Mistake> {
        let opening_line = self.line - 1;
        for (last, allows_tabs) in std::mem::take(&mut self.here_documents) {
            loop {
                if self.rest.is_empty() {
                    return Err(Mistake { line: opening_line, cause: "this here-document has no end".into() });
                }
                let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
                (self.rest, self.line) = (rest, self.line + 1);
                if last == if allows_tabs { line.trim_start_matches('\t') } else { line } {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Skips a part that only a shell could evaluate, with all that is nested or quoted in it.
    fn skip_to(&mut self, closer: char) -> Result<(), Mistake> {
        let (line, mut closers, mut previous) = (self.line, vec![closer], ' ');
        while let Some(&closer) = closers.last() {
            let next = self.before(closer, line)?;
            match (closer, next) {
                (_, None) => _ = closers.pop(),
                ('\'', _) => {}
                (_, Some('\\')) => _ = self.next(),
                ('`', _) => {}
                (_, Some('`')) => closers.push('`'),
                (_, Some('(')) if previous == '$' || closer == ')' => closers.push(')'),
                (_, Some('{')) if previous == '$' => closers.push('}'),
                ('"', _) => {}
                (_, Some(quote @ ('"' | '\''))) => closers.push(quote),
                (')', Some('#')) if previous.is_whitespace() => self.skip_comment(),
                _ => {}
            }
            previous = next.unwrap_or(closer);
        }
        Ok(())
    }

    fn word(&mut self, variables: &mut Variables) -> Result<Word<'a>, Mistake> {
        let (start, mut has_brace) = (self.rest, false);
        let mut word = Word { written: "", text: String::new(), line: self.line, computed: false };
        while let Some(next) = self.next_if(|next| !" \t\n;&|<>()".contains(next)) {
            // Some shells make several words of `{a,b}` and `{1..3}`, and others do not.
            has_brace |= next == '{';
            word.computed |= has_brace && (next == ',' || (next == '.' && self.peek() == Some('.')));
            if next == '=' && self.eat("(") {
                self.skip_to(')')?;
                word.computed = true;
            }
            self.unquoted(next, &mut word, Context { is_quoted: false, is_default: false }, variables)?;
        }
        // A word that runs into a redirection is most likely a password that lacks its quotes.
        word.computed |= word.text.contains('=') && matches!(self.peek(), Some('<' | '>'));
        word.written = &start[..start.len() - self.rest.len()];
        Ok(word)
    }

    fn unquoted(
        &mut self,
        next: char,
        word: &mut Word,
        context: Context,
        variables: &mut Variables,
    ) -> Result<(), Mistake> {
        match next {
            // Shells disagree on these in the default of `"${NAME:-default}"`.
            '\'' | '\\' if context.is_quoted => word.computed = true,
            '\'' => {
                while let Some(next) = self.before('\'', word.line)? {
                    word.text.push(next);
                }
            }
            '"' => {
                while let Some(next) = self.before('"', word.line)? {
                    match next {
                        '\\' if self.peek().is_some_and(|it| "$`\"\\\n".contains(it)) => self.escaped(word),
                        _ => self.expanded(next, word, Context { is_quoted: true, ..context }, variables)?,
                    }
                }
            }
            '\\' => self.escaped(word),
            // Only some shells know `$'…'` and `$"…"`.
            '$' if self.eat("'") => {
                word.computed = true;
                while let Some(next) = self.before('\'', word.line)? {
                    self.next_if(|_| next == '\\');
                }
            }
            '$' if self.peek() == Some('"') => word.computed = true,
            _ => self.expanded(next, word, context, variables)?,
        }
        Ok(())
    }

    fn escaped(&mut self, word: &mut Word) {
        word.text.extend(self.next().filter(|&next| next != '\n'));
    }

    fn expanded(
        &mut self,
        next: char,
        word: &mut Word,
        context: Context,
        variables: &mut Variables,
    ) -> Result<(), Mistake> {
        match next {
            '`' => self.compute('`', word)?,
            '$' if self.eat("(") => self.compute(')', word)?,
            '$' if context.is_default && self.eat("{") => self.compute('}', word)?,
            '$' if self.eat("{") => self.braces(word, context, variables)?,
            '$' if self.peek().is_some_and(is_name_part) => substitute(&self.name(), word, variables)?,
            '$' if self.peek().is_some_and(|it| "$!#*-?@[".contains(it)) => word.computed = true,
            _ => word.text.push(next),
        }
        if word.text.len() > MAX_VALUE_BYTES {
            return Err(Mistake { line: word.line, cause: "a value is longer than 64 KiB".into() });
        }
        Ok(())
    }

    fn compute(&mut self, closer: char, word: &mut Word) -> Result<(), Mistake> {
        word.computed = true;
        self.skip_to(closer)
    }

    /// The rest of `${NAME}`, `${NAME:-default}` or `${NAME:=default}`. The colon is optional.
    fn braces(&mut self, word: &mut Word, context: Context, variables: &mut Variables) -> Result<(), Mistake> {
        let name = self.name();
        if self.eat("}") {
            return substitute(&name, word, variables);
        }
        let empty_is_unset = self.eat(":");
        let Some(operator) = self.next_if(|next| "-=".contains(next)) else { return self.compute('}', word) };
        let mut default = Word { written: "", text: String::new(), line: word.line, computed: false };
        while let Some(next) = self.before('}', word.line)? {
            self.unquoted(next, &mut default, Context { is_default: true, ..context }, variables)?;
        }
        match variables.get(&name) {
            Some(Value::Text(text)) if empty_is_unset && text.is_empty() => {}
            Some(_) => return substitute(&name, word, variables),
            None => {}
        }
        if operator == '=' {
            variables.pending.insert(name, (default.value_from(0), word.line));
        }
        word.text += &default.text;
        word.computed |= default.computed;
        Ok(())
    }

    fn name(&mut self) -> String {
        std::iter::from_fn(|| self.next_if(is_name_part)).collect()
    }
}

fn substitute(name: &str, word: &mut Word, variables: &mut Variables) -> Result<(), Mistake> {
    let length = word.text.len();
    match variables.get(name) {
        Some(Value::Text(text)) => word.text += text,
        Some(Value::Computed) => word.computed = true,
        None => {}
    }
    variables.spend(word.text.len() - length, word.line)
}
