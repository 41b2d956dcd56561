//! Reads the assignments of an RC file as a shell would, and runs nothing.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::yaml::Mistake;

const MAX_VALUE_BYTES: usize = 64 << 10;
/// The most bytes that expanding variables may add to a file.
const MAX_EXPANDED_BYTES: usize = 4 << 20;

/// The value that the file gives a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Text(String),
    /// The value is known only by running the file: it comes from a command, a prompt, a condition or a variable that
    /// the driver cannot see.
    Computed {
        line: usize,
    },
}

/// The variables that the file sets. `environment` is used only to expand `$NAME` in the file.
pub fn parse(text: &str, environment: &[(String, String)]) -> Result<BTreeMap<String, Value>, Mistake> {
    let mut shell = Shell {
        input: text.chars().peekable(),
        line: 1,
        inherited: environment.iter().collect(),
        variables: BTreeMap::new(),
        open_blocks: 0,
        expanded_bytes: 0,
    };
    while shell.input.peek().is_some() {
        let words = shell.command()?;
        refuse_spaced_assignment(&words)?;
        shell.apply(&words);
    }
    Ok(shell.variables)
}

/// No shell accepts `NAME = value`, and skipping the line would log in without that setting.
fn refuse_spaced_assignment(words: &[Word]) -> Result<(), Mistake> {
    let mut words = words.iter().skip_while(|word| word.text == "export");
    match words.next().zip(words.next()) {
        Some((name, next)) if name.text.starts_with("OS_") && is_name(&name.text) && next.text.starts_with('=') => {
            Err(Mistake { line: name.line, cause: "there is a space before the `=`".into() })
        }
        _ => Ok(()),
    }
}

/// A word with its quotes removed and its variables expanded.
#[derive(Clone)]
struct Word {
    text: String,
    line: usize,
    computed: bool,
}

struct Shell<'a> {
    input: Peekable<Chars<'a>>,
    line: usize,
    inherited: Vec<&'a (String, String)>,
    variables: BTreeMap<String, Value>,
    /// How many conditions, loops and functions enclose the current command.
    open_blocks: usize,
    expanded_bytes: usize,
}

impl Shell<'_> {
    fn apply(&mut self, mut words: &[Word]) {
        while let [first, rest @ ..] = words {
            match first.text.as_str() {
                "if" | "for" | "while" | "until" | "case" | "{" => self.open_blocks += 1,
                "fi" | "done" | "esac" | "}" => {
                    self.open_blocks = self.open_blocks.saturating_sub(1);
                }
                "then" | "else" | "elif" | "do" | "function" => {}
                "export" | "declare" | "typeset" | "readonly" => {
                    return rest.iter().for_each(|word| self.assign(word));
                }
                // A conditional `unset` is ignored: downloaded RC files use one only for a variable that is empty
                // anyway.
                "unset" if self.open_blocks == 0 => {
                    return rest.iter().for_each(|word| self.unset(&word.text));
                }
                "read" => {
                    for Word { text, line, .. } in rest.iter().filter(|word| is_name(&word.text)) {
                        let value = Value::Computed { line: *line };
                        self.variables.insert(text.clone(), value);
                    }
                    return;
                }
                text if text.ends_with("()") => {}
                text if text.contains('=') => self.assign(first),
                // What follows `&&` or `||` may or may not run. Those operators are parsed as empty, computed words.
                _ => {
                    let later = rest.iter().skip_while(|word| !(word.computed && word.text.is_empty()));
                    return later.for_each(|word| self.assign(&Word { computed: true, ..word.clone() }));
                }
            }
            words = rest;
        }
    }

    fn assign(&mut self, word: &Word) {
        let Some((target, text)) = word.text.split_once('=') else { return };
        let name = target.trim_end_matches('+');
        if is_name(name) {
            let value = if word.computed || self.open_blocks > 0 || name != target {
                Value::Computed { line: word.line }
            } else {
                Value::Text(text.to_owned())
            };
            self.variables.insert(name.to_owned(), value);
        }
    }

    fn unset(&mut self, name: &str) {
        self.variables.remove(name);
        self.inherited.retain(|(key, _)| key != name);
    }

    fn next(&mut self) -> Option<char> {
        let next = self.input.next();
        self.line += usize::from(next == Some('\n'));
        next
    }

    fn eat(&mut self, wanted: char) -> bool {
        self.input.next_if_eq(&wanted).is_some()
    }

    /// The next character of a word, or `None` at `closer`. It is an error if the file ends first.
    fn before(&mut self, closer: char, word: &Word) -> Result<Option<char>, Mistake> {
        let next =
            self.next().ok_or_else(|| Mistake { line: word.line, cause: format!("a closing {closer} is missing") })?;
        Ok((next != closer).then_some(next))
    }

    fn command(&mut self) -> Result<Vec<Word>, Mistake> {
        let mut words = Vec::new();
        loop {
            match self.input.peek() {
                Some(' ' | '\t') => _ = self.next(),
                Some('#') => while self.input.next_if(|&next| next != '\n').is_some() {},
                None | Some('\n' | ';') => {
                    self.next();
                    return Ok(words);
                }
                Some(_) => words.push(self.word()?),
            }
        }
    }

    fn word(&mut self) -> Result<Word, Mistake> {
        let mut word = Word { text: String::new(), line: self.line, computed: false };
        while let Some(next) = self.input.next_if(|&next| !" \t\n;".contains(next)) {
            self.unquoted(next, &mut word, Nesting::Word)?;
        }
        Ok(word)
    }

    fn unquoted(&mut self, next: char, word: &mut Word, nesting: Nesting) -> Result<(), Mistake> {
        match next {
            '\'' => {
                while let Some(next) = self.before('\'', word)? {
                    word.text.push(next);
                }
            }
            '"' => {
                while let Some(next) = self.before('"', word)? {
                    match next {
                        '\\' if self.input.peek().is_some_and(|&it| "$`\"\\\n".contains(it)) => {
                            self.escaped(word);
                        }
                        _ => self.expanded(next, word, nesting)?,
                    }
                }
            }
            '\\' => self.escaped(word),
            // Only some shells know `$'…'` and `$"…"`. The characters in the next arm start or redirect a command.
            '$' if matches!(self.input.peek(), Some('\'' | '"')) => word.computed = true,
            '&' | '|' | '<' | '>' => word.computed = true,
            _ => self.expanded(next, word, nesting)?,
        }
        Ok(())
    }

    fn escaped(&mut self, word: &mut Word) {
        word.text.extend(self.next().filter(|&next| next != '\n'));
    }

    fn expanded(&mut self, next: char, word: &mut Word, nesting: Nesting) -> Result<(), Mistake> {
        match next {
            '`' => self.skip_to('`', '`', word)?,
            '$' if self.eat('(') => self.skip_to('(', ')', word)?,
            '$' if self.eat('{') => match nesting {
                Nesting::Word => self.braces(word)?,
                Nesting::Default => self.skip_to('{', '}', word)?,
            },
            '$' if self.input.peek().is_some_and(|&next| is_name_part(next)) => {
                let name = self.name();
                self.substitute(&name, word);
            }
            '$' if self.input.peek().is_some_and(|&it| "$!#*-?@".contains(it)) => {
                word.computed = true;
            }
            _ => word.text.push(next),
        }
        if word.text.len() > MAX_VALUE_BYTES {
            return Err(Mistake { line: word.line, cause: "a value is longer than 64 KiB".into() });
        }
        if self.expanded_bytes > MAX_EXPANDED_BYTES {
            return Err(Mistake { line: word.line, cause: "its variables expand to more than 4 MiB".into() });
        }
        Ok(())
    }

    /// Skips a part that only a shell could evaluate.
    fn skip_to(&mut self, opener: char, closer: char, word: &mut Word) -> Result<(), Mistake> {
        word.computed = true;
        let mut open = 1_usize;
        while open > 0 {
            match self.before(closer, word)? {
                Some(next) => open += usize::from(next == opener),
                None => open -= 1,
            }
        }
        Ok(())
    }

    /// The rest of `${NAME}`, `${NAME:-default}` or `${NAME-default}`.
    fn braces(&mut self, word: &mut Word) -> Result<(), Mistake> {
        let name = self.name();
        if self.eat('}') {
            self.substitute(&name, word);
            return Ok(());
        }
        let empty_is_unset = self.eat(':');
        if !self.eat('-') {
            return self.skip_to('{', '}', word);
        }
        let (length, computed) = (word.text.len(), word.computed);
        while let Some(next) = self.before('}', word)? {
            self.unquoted(next, word, Nesting::Default)?;
        }
        let is_set = self.lookup(&name).is_some_and(|value| !(empty_is_unset && value == Value::Text(String::new())));
        if is_set {
            word.text.truncate(length);
            word.computed = computed;
            self.substitute(&name, word);
        }
        Ok(())
    }

    fn name(&mut self) -> String {
        std::iter::from_fn(|| self.input.next_if(|&next| is_name_part(next))).collect()
    }

    fn lookup(&self, name: &str) -> Option<Value> {
        self.variables.get(name).cloned().or_else(|| {
            let (_, text) = self.inherited.iter().find(|(key, _)| key == name)?;
            Some(Value::Text(text.clone()))
        })
    }

    fn substitute(&mut self, name: &str, word: &mut Word) {
        match self.lookup(name) {
            Some(Value::Text(text)) => {
                self.expanded_bytes += text.len();
                word.text += &text;
            }
            // The driver sees all `OS_*` variables, so this one is really unset.
            None if name.starts_with("OS_") => {}
            _ => word.computed = true,
        }
    }
}

/// Where an expansion appears. A default inside a default is not evaluated, which bounds the recursion.
#[derive(Clone, Copy)]
enum Nesting {
    Word,
    Default,
}

fn is_name_part(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_part)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of_a(script: &str) -> Option<Value> {
        let environment = [("OS_SET".to_owned(), "set".to_owned())];
        parse(script, &environment).unwrap().remove("A")
    }

    #[test]
    fn values_are_what_a_shell_reads() {
        for (script, value) in [
            (r#"export A='$x #;"\`'"#, r#"$x #;"\`"#),
            (r#"A="\$x \" \\ \` \n ' $""#, r#"$x " \ ` \n ' $"#),
            (r#"A='it'\''s' # isn't"#, "it's"),
            ("A=a#b=c; echo no", "a#b=c"),
            ("B=b; export C=c A=$B-${B}", "b-b"),
            ("A=one\\\ntwo\n", "onetwo"),
            (r#"A=${OS_UNSET:-"a b"}"#, "a b"),
            (r#"A="${OS_SET:-$(other)}!""#, "set!"),
            ("unset OS_SET\nA=${OS_SET-gone}", "gone"),
            ("A=a\nif [ -z \"$A\" ]; then unset A; fi", "a"),
            ("for k in $(set | awk '{print $1}'); do unset $k; done\nA=a", "a"),
            ("declare -x A=\"a\"", "a"),
        ] {
            assert_eq!(value_of_a(script), Some(Value::Text(value.into())), "{script}");
        }
        assert_eq!(value_of_a("A=a\nunset A\necho A=b"), None);
    }

    #[test]
    fn what_needs_a_shell_is_never_guessed() {
        for line in [
            "A=$(pass show cloud)",
            "A=\"`cat file`\"",
            "read -sr B; export A=$B",
            "A=\"pa$word\"",
            "A=a$$b",
            "A=$'a\\tb'",
            "A=${OS_SET#s}",
            "if true; then A=a; fi",
            r#"[ -z "$OS_SET" ] && export A=a"#,
            "A=a; A+=b",
            r#"A=$"a""#,
        ] {
            let value = value_of_a(&format!("# first\n{line}"));
            assert_eq!(value, Some(Value::Computed { line: 2 }), "{line}");
        }
    }

    #[test]
    fn an_open_quote_and_a_runaway_value_are_refused() {
        assert_eq!(parse("\nA='open\n\n", &[]).unwrap_err().line, 2);
        let doubling = format!("A=x\n{}", "A=$A$A\n".repeat(64));
        assert!(parse(&doubling, &[]).unwrap_err().cause.contains("64 KiB"));
        let copies = format!("A={}\n{}", "x".repeat(60_000), "B=$A\n".repeat(100));
        assert!(parse(&copies, &[]).unwrap_err().cause.contains("4 MiB"));
    }

    #[test]
    fn a_space_before_the_equals_sign_is_refused() {
        for line in ["export OS_PROJECT_NAME = demo", "OS_PROJECT_NAME =demo"] {
            assert_eq!(parse(line, &[]).unwrap_err().cause, "there is a space before the `=`");
        }
    }

    /// The shell only parses these passwords: they hold no command, and the shell has no `PATH`.
    #[test]
    fn a_password_in_any_quotes_is_what_sh_reads() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut part = || {
            let characters = Vec::from_iter("ab1 \t\n'\"\\$`#;&|<>(){}*?!%=:é東".chars());
            let text: Vec<_> = (0..random.u8(..6)).map(|_| *random.choice(&characters).unwrap()).collect();
            let escaped = |special: &dyn Fn(char) -> bool| -> String {
                text.iter().flat_map(|&it| special(it).then_some('\\').into_iter().chain([it])).collect()
            };
            match random.u8(..3) {
                0 => format!("'{}'", String::from_iter(&text).replace('\'', r"'\''")),
                1 => format!("\"{}\"", escaped(&|it| "$`\"\\".contains(it))),
                _ => escaped(&|it| !it.is_alphanumeric()),
            }
        };
        let lines: Vec<_> = (0..500).map(|_| format!("export A={}{}{}\n", part(), part(), part())).collect();
        let script: String = lines.iter().flat_map(|line| [line, "printf '%s\\0' \"$A\"\n"]).collect();
        let shell = std::process::Command::new("/bin/sh").env_clear().env("PATH", "").args(["-c", &script]).output();
        let printed = String::from_utf8(shell.unwrap().stdout).unwrap();
        assert_eq!(printed.matches('\0').count(), lines.len());
        for (line, value) in lines.iter().zip(printed.split('\0')) {
            assert_eq!(value_of_a(line), Some(Value::Text(value.into())), "{line}");
        }
    }
}
