use std::process::{Command, Stdio};

use super::*;

/// Scripts that need no shell, each with the value that it exports as `A`.
const KNOWN: &[(&str, Option<&str>)] = &[
    (r#"export A='$x #;"\`'"#, Some(r#"$x #;"\`"#)),
    (r#"export A="\$x \" \\ \` \n ' $""#, Some(r#"$x " \ ` \n ' $"#)),
    (r#"export A='it'\''s' # isn't"#, Some("it's")),
    ("export A=a#b=c; echo no", Some("a#b=c")),
    ("B=b; export C=c A=$B-${B}", Some("b-b")),
    ("B=old; B=new A=$B; export A", Some("new")),
    ("B=old; export B=new A=$B", Some("old")),
    ("export A=one\\\ntwo \\\n B=b\n", Some("onetwo")),
    (r#"export A=${OS_UNSET:-"a b"}"#, Some("a b")),
    (r#"export A="${OS_SET:-$(other)}!""#, Some("set!")),
    (": ${OS_UNSET:=a} ${OS_SET:=b}; export A=$OS_UNSET$OS_SET", Some("aset")),
    ("unset OS_SET\nexport A=${OS_SET-gone}", Some("gone")),
    ("export A=a\nunset -v A\necho A=b", None),
    ("export A=a; unset -f A", Some("a")),
    ("export A=a\nif [ -z \"$A\" ]; then unset A; fi", Some("a")),
    ("export A=a; [[ -z ${A} ]] && unset A", Some("a")),
    ("for k in $(set | grep '^OS_)' \")\"); do unset $k; done\nexport A=a", Some("a")),
    ("declare -x A=\"a\"", Some("a")),
    ("readonly A=a; export A", Some("a")),
    ("builtin export A=a", Some("a")),
    ("set -a\nA=a\nset +a", Some("a")),
    ("export B=b && export A=a", Some("a")),
    ("B=b &&\n  export A=a$B || echo failed", Some("ab")),
    ("export A=a 2>&1 >&2", Some("a")),
    ("export A=a\n: <<END\nexport A=b it's\nEND\n", Some("a")),
    ("export A=a\n: <<-'END' <<TWO\n\texport A=b\n\tEND\nexport A=c\nTWO\nexport A=$A$A", Some("aa")),
    ("read -r B <<<x; export A=a", Some("a")),
    ("while read -r B; do :; done < <(echo x); export A=a", Some("a")),
    ("export A=a\nreturn\nexport A=b", Some("a")),
    ("[ -n \"$B\" ] && return\nexport A=b; export A=a", Some("a")),
    ("export A=a; f() { export A=b; return; }", Some("a")),
    ("function f {\n  source other\n}\nexport A=a", Some("a")),
    ("function f() ( unset A ); export A=a", Some("a")),
    ("case x in (done|fi) B=b ;; if) ;; esac; export A=a", Some("a")),
    ("case x in\n  x) case y in y) B=b ;& *) C=c;; esac\nesac\nexport A=a", Some("a")),
    ("[[ x =~ ^(a|b)$ && 1 < 2 ]] || true; export A=a", Some("a")),
    ("for ((i = 0; i << 1 < 2; i++)); do :; done; export A=a", Some("a")),
    ("B=(one 'two)'); export A=a", Some("a")),
    ("B=$(echo \")\" # it's\n); export A=a", Some("a")),
    (r"B=$'it\'s'; export A=a", Some("a")),
    ("export A=a; echo 'fi' done { export A=b", Some("a")),
];

fn parse_here(script: &str) -> Result<BTreeMap<String, Assignment>, Fault> {
    parse(script, &[("OS_SET".to_owned(), "set".to_owned())])
}

fn value_of_a(script: &str) -> Option<Value> {
    parse_here(script).expect(script).remove("A").map(|it| it.value)
}

fn mistake(script: &str) -> Mistake {
    match parse_here(script) {
        Err(Fault::Malformed(mistake)) => mistake,
        other => panic!("{script}: {other:?}"),
    }
}

/// What bash has in `A` once it has sourced the script. Its `PATH` leads nowhere, so it runs only its own commands.
fn value_in_bash(script: &str) -> Option<String> {
    let source = r#"PATH=/nowhere; . /dev/fd/3 3<<<"$1" >/dev/null; printf %s "${A+=}$A""#;
    let mut bash = Command::new("/bin/bash");
    bash.env_clear().env("OS_SET", "set").stdin(Stdio::null());
    let output = bash.args(["--norc", "-c", source, "bash", script]);
    String::from_utf8(output.output().unwrap().stdout).unwrap().strip_prefix('=').map(str::to_owned)
}

#[test]
fn values_are_what_bash_reads() {
    for &(script, value) in KNOWN {
        assert_eq!(value_of_a(script), value.map(|text| Value::Text(text.into())), "{script}");
        assert_eq!(value_in_bash(script).as_deref(), value, "{script}");
    }
}

#[test]
fn what_needs_a_shell_is_never_guessed() {
    for line in [
        "A=$(pass show cloud)",
        "A=\"`cat file`\"",
        "read -sr B; export A=$B",
        "B=b; read -p \"For $B: \" B; export A=$B",
        "printf -v A %s b",
        "A=\"pa$word\"",
        "A=${STAGE:-prod}",
        "A=a$$b",
        "A=$'a\\tb'",
        r#"A=$"a""#,
        "A=${OS_SET#s}",
        "A=\"${OS_UNSET:-'b'}\"",
        "export A={b,c}",
        "export A=pa>ss",
        "A+=b",
        "A[0]=b",
        "declare -u A=b",
        "A=my project",
        "declare -l A; A=B",
        "if true; then A=b; fi",
        "if true; then unset A; fi",
        "if [ -z \"$B\" ]; then unset A; fi",
        "if [ -z \"$A\" ]; then :; else unset A; fi",
        "if ! [ -z \"$A\" ]; then unset A; fi",
        "[ -z \"$A\" ] || unset A",
        "[ -z \"$A\" ]; true && unset A",
        r#"[ -z "$OS_SET" ] && export A=b"#,
        "true&&A=b",
        "export B=b || export A=b",
        "B=$(false) && A=b",
        "if true; then :; fi && A=b",
        "case $STAGE in test) export A=b ;; esac",
        "case $STAGE in a|b) : ;; *) A=b; esac",
        "for A in b c; do :; done",
        "for B do A=b; done",
        "for B in $names; do unset $B; done",
        "until true; do A=b; done",
        "( export A=b )",
        "{ export A=b; } | cat",
        "export A=b | cat",
        "export A=b &",
        "export A=b && true &",
        "f() { A=b; }; A=c; f",
        "g() { unset A; }; f() { g; }; f",
        "[ -n \"$B\" ] && return; A=b",
    ] {
        let assignment = parse_here(&format!("export A=a\n{line}")).expect(line).remove("A").expect(line);
        assert_eq!((assignment.value, assignment.line), (Value::Computed, 2), "{line}");
    }
}

#[test]
fn an_operator_carries_over_the_end_of_a_line() {
    assert_eq!(value_of_a("true &&\n\n  export A=a"), Some(Value::Computed));
}

#[test]
fn after_a_possible_return_no_other_project_is_taken() {
    let script = "export OS_PROJECT_NAME=a\n[ -n \"$B\" ] && return\nexport OS_PROJECT_ID=b OS_REGION_NAME=c";
    let assignments = parse_here(script).unwrap();
    assert_eq!(value_of_a("A=a\ntrue && return\nA=b\nA=c"), Some(Value::Computed));
    assert_eq!(assignments["OS_PROJECT_ID"].value, Value::Computed);
    assert_eq!(assignments["OS_REGION_NAME"].value, Value::Text("c".into()));
}

#[test]
fn a_command_that_could_set_anything_is_refused_at_its_line() {
    for line in [
        "source other.sh",
        "[ -f local ] && . ./local",
        "eval \"$(tool env)\"",
        "export $(cat .env)",
        "declare -n B=A",
        "export -n A",
        "readonly A; A=b",
        "$COMMAND A=b",
        "read \"$name\"",
        "f() { source other; }; f",
    ] {
        assert!(matches!(parse_here(&format!("A=a\n{line}")), Err(Fault::NeedsShell { line: 2, .. })), "{line}");
    }
    assert_eq!(value_of_a("A=a; \"$HOME/bin/greet\""), Some(Value::Text("a".into())));
}

#[test]
fn only_a_file_with_no_export_exports_everything() {
    let is_exported = |script| parse_here(script).unwrap()["OS_A"].is_exported;
    assert!(is_exported("OS_A=a; OS_B=b") && is_exported("OS_A=a; export OS_A") && is_exported("export OS_A; OS_A=a"));
    assert!(is_exported("set -o allexport; OS_A=a; export OS_B=b"));
    assert!(!is_exported("OS_A=a; export OS_B=b") && !is_exported("export OS_A=a; unset OS_A; OS_A=b"));
}

#[test]
fn what_no_shell_takes_is_refused_at_its_line() {
    for (script, cause) in [
        ("A='open\n\n", "a closing ' is missing"),
        ("if true; then\nA=a\n", "a closing `fi` is missing"),
        ("A=a; done", "nothing is open"),
        ("export A=pa(ss)", "there is a `(`"),
        ("export A=pa;;ss", "outside `case`"),
        ("export A=pa<<ss\nexport B=b\n", "has no end"),
        ("export OS_PROJECT_NAME = demo", "there is a space before the `=`"),
        ("OS_PROJECT_NAME =demo", "there is a space before the `=`"),
    ] {
        let mistake = mistake(&format!("\n{script}"));
        assert!(mistake.line == 2 && mistake.cause.contains(cause), "{script}: {mistake:?}");
    }
}

#[test]
fn a_file_that_swells_is_refused() {
    assert!(mistake(&format!("A=x\n{}", "A=$A$A\n".repeat(64))).cause.contains("64 KiB"));
    let names: String = (0..1000).map(|number| format!("V{number}=a\n")).collect();
    for script in [
        format!("A={}\n{}", "x".repeat(60_000), "B=$A\n".repeat(100)),
        format!("f() {{\n{names}}}\n{}", "f\n".repeat(100)),
        format!("{names}{}", "unset $B\n".repeat(100)),
    ] {
        assert!(mistake(&script).cause.contains("4 MiB"));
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
