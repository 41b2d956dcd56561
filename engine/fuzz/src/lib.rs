//! A seeded mutation fuzzer, for the tests of every parser. `cargo test fuzz` runs every target. `RKE2W_FUZZ_ROUNDS`
//! sets the length of each run, and `RKE2W_FUZZ_SEED` selects other inputs.

#![expect(clippy::expect_used, clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const ROUNDS: u64 = 500;

/// Fragments that have a meaning to one of the parsers, separated by `|`.
const SYNTAX: &str = "\n|\n  |\n- |\n---\n|\r|\t| |:|: |,|-|/|.|*|*a|&a |<<: |!|!!str |?|#|;|=|%|@|~|'|\"|`|\\|[|]|{|}|$|${|$(|$$\
    |\0|\u{85}|\u{a0}|\u{2028}|\u{feff}|é|İ|😀|null|yes";
/// Numbers at the limits of an integer type or a unit.
const NUMBERS: &str = "0 1 -1 +1 00 31 32 33 128 255 256 65535 65536 2147483648 4294967295 4294967296 \
    9223372036854775807 -9223372036854775808 18446744073709551616 1e999 0.5 ١";

/// Calls `target` with each sample, and then with mutated samples. A panic prints the input that caused it.
pub fn run(samples: &[&str], target: impl Fn(&str)) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().expect(name));
    let mut random = Rng::with_seed(setting("RKE2W_FUZZ_SEED", 1));
    let mutants = (0..setting("RKE2W_FUZZ_ROUNDS", ROUNDS)).map(|_| mutant(samples, &mut random));
    for input in samples.iter().map(ToString::to_string).chain(mutants) {
        assert!(catch_unwind(AssertUnwindSafe(|| target(&input))).is_ok(), "the input was {input:?}");
    }
}

fn mutant(samples: &[&str], random: &mut Rng) -> String {
    let mut text = random.choice(samples).unwrap().to_string();
    for _ in 0..random.usize(1..=3) {
        text = mutated(&text, random.choice(samples).unwrap(), random);
    }
    text
}

fn mutated(text: &str, donor: &str, random: &mut Rng) -> String {
    let (before, part, after) = cut(text, random);
    let part = match random.u8(..8) {
        0 => String::new(),
        1 => part.repeat(random.usize(2..40)),
        2 => cut(donor, random).1.to_owned(),
        3 => format!("{part}{}", random.char(..)),
        4 => return before.to_owned(),
        5 => {
            let (between, number) = text[before.len()..].split_at(text[before.len()..].find(is_digit).unwrap_or(0));
            let other = random.choice(NUMBERS.split(' ').collect::<Vec<_>>()).unwrap();
            return [before, between, other, number.trim_start_matches(is_digit)].concat();
        }
        _ => format!("{}{part}", random.choice(SYNTAX.split('|').chain(["|"]).collect::<Vec<_>>()).unwrap()),
    };
    [before, &part, after].concat()
}

/// Splits `text` into three parts at random. The middle part is usually short.
fn cut<'a>(text: &'a str, random: &mut Rng) -> (&'a str, &'a str, &'a str) {
    let (before, rest) = text.split_at(text.floor_char_boundary(random.usize(..=text.len())));
    let longest = 1 << random.u8(..7);
    let (part, after) = rest.split_at(rest.floor_char_boundary(random.usize(..=longest)));
    (before, part, after)
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}
