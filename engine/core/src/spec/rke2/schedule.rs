//! A cron schedule, as RKE2 reads it. RKE2 silently takes no snapshots if it cannot parse the schedule, or if no date
//! matches it.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::rke2_config::go_duration;
use crate::problem::Problem;
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::values::not_a;

const MONTHS: &str = "jan feb mar apr may jun jul aug sep oct nov dec";
const DAYS: &str = "sun mon tue wed thu fri sat";
/// The least and most of each field, and the names of its values.
const FIELDS: [(u32, u32, &str); 5] = [(0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, MONTHS), (0, 6, DAYS)];
const WORDS: [&str; 7] = ["@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"];
/// The shortest interval for `@every`, which is also the shortest that five cron fields can express.
const SHORTEST_INTERVAL: SignedDuration = SignedDuration::from_mins(1);

pub fn schedule(field: &Field) -> Read<String> {
    let text = field.text()?;
    let malformed =
        || not_a("a cron schedule", text).hint("write minute, hour, day, month and weekday, such as `0 */6 * * *`");
    match text.split_whitespace().collect::<Vec<_>>().as_slice() {
        [word] if WORDS.contains(word) => {}
        ["@every", time] => {
            let interval = go_duration(time).ok().and_then(|time| time.parse::<SignedDuration>().ok());
            if interval.ok_or_else(malformed)? < SHORTEST_INTERVAL {
                return Err(Problem::new(format!("`{text}` would keep etcd busy with snapshots"))
                    .hint("leave a minute or more between them, as in `@every 90m`"));
            }
        }
        parts @ [.., weekdays] if parts.len() == FIELDS.len() => {
            let fields: Option<Vec<_>> = parts.iter().zip(FIELDS).map(|(part, of)| values(part, of)).collect();
            let Some([_, _, days, months, _]) = fields.as_deref() else { return Err(malformed()) };
            // A schedule that names weekdays fires on them, whatever the day of the month.
            let is_any_weekday = weekdays.split(',').any(|part| matches!(part, "*" | "?" | "*/1" | "?/1"));
            if is_any_weekday && !months.iter().any(|month| days.iter().any(|day| *day <= most_days(*month))) {
                return Err(Problem::new(format!("`{text}` names no date that exists, so no snapshot would be taken"))
                    .hint("the third field is the day of the month, and the fourth is the month"));
            }
        }
        _ => return Err(malformed()),
    }
    Ok(text.to_owned())
}

fn most_days(month: u32) -> u32 {
    match month {
        2 => 29,
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

fn values(text: &str, (least, most, names): (u32, u32, &str)) -> Option<BTreeSet<u32>> {
    let value = |word: &str| {
        let named = (least..).zip(names.split_whitespace()).find(|(_, name)| name.eq_ignore_ascii_case(word));
        named.map(|(value, _)| value).or(word.parse().ok()).filter(|value| (least..=most).contains(value))
    };
    let mut values = BTreeSet::new();
    for part in text.split(',') {
        let (range, step) = part.split_once('/').unwrap_or((part, "1"));
        let (first, last) = match range.split_once('-') {
            _ if matches!(range, "*" | "?") => (least, most),
            Some((first, last)) => (value(first)?, value(last)?),
            None if range == part => (value(range)?, value(range)?),
            None => (value(range)?, most),
        };
        values.extend((first..=last).step_by(step.parse().ok().filter(|step| *step > 0 && first <= last)?));
    }
    Some(values)
}
