//! The small values of a policy, read as people write them. Files and flags share these parsers.

use std::borrow::Cow;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserialize, Deserializer};
use serde::{Serialize, Serializer};

use super::{HostPort, Publish};
use crate::text::shown;

/// The name by which a value asks the deserializer for a string, a number or a boolean, as it was spelled.
pub(super) const ASKS_FOR_SPELLING: &str = "$Spelling";

/// Reads a type with `FromStr`, whether the file has a string or a number, and writes it with `Display`.
macro_rules! spelled {
    ($type:ty, $expected:literal, $schema:tt) => {
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = deserializer.deserialize_newtype_struct(ASKS_FOR_SPELLING, Spelling($expected))?;
                text.parse().map_err(|why| de::Error::custom(format!("cannot use `{}`: {why}", shown(&text))))
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

struct Spelling(&'static str);

impl de::Visitor<'_> for Spelling {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }
}

/// Bytes. Every unit is binary, as for memory in Docker and systemd: `2g`, `2 GB` and `2GiB` are the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

const UNITS: [&str; 5] = ["b", "k", "m", "g", "t"];

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a size such as 512M, 1.5G or 2GiB";
        let text = text.trim().to_ascii_lowercase();
        let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
        let power = UNITS.iter().position(|&prefix| match unit.strip_prefix(prefix) {
            _ if prefix == "b" => matches!(unit, "" | "b" | "bytes"),
            Some(rest) => matches!(rest, "" | "b" | "i" | "ib"),
            None => false,
        });
        let number: f64 = number.trim().replace('_', "").parse().map_err(|_| EXPECTED)?;
        match number * 1024f64.powi(power.ok_or(EXPECTED)? as i32) {
            bytes if power == Some(0) && bytes.fract() != 0.0 => Err("a fraction needs a unit, as in 1.5G"),
            ..1.0 => Err("a size must be more than 0"),
            bytes if bytes > (1u64 << 53) as f64 => Err("that size is too large"),
            bytes => Ok(Self(bytes as u64)),
        }
    }
}

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
        write!(f, "{}{}", self.0 >> (10 * power), UNITS[power].to_uppercase())
    }
}

spelled!(Size, "a size such as 2G", {"type": ["string", "integer"], "minimum": 1, "examples": ["512M", "2G"]});

/// A length of time. A bare number counts seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
        // Lower case, or `30M` would be thirty months.
        let text = text.trim().to_ascii_lowercase();
        let time = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text).ok(),
        };
        match time.ok_or("expected a time such as 90s, 30m or 1h30m")? {
            Duration::ZERO => Err("a time must be more than 0; for no limit, leave it out"),
            time if time > LONGEST => Err("that time is too long"),
            time => Ok(Self(time)),
        }
    }
}

/// For a flag where no time at all makes sense.
pub fn time_or_zero(text: &str) -> Result<Duration, &'static str> {
    let is_zero = text.trim().parse() == Ok(0.0) || humantime::parse_duration(text.trim()) == Ok(Duration::ZERO);
    if is_zero { Ok(Duration::ZERO) } else { text.parse().map(|Time(time)| time) }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.subsec_nanos() {
            0 => write!(f, "{}s", self.0.as_secs()),
            nanos => write!(f, "{}s {nanos}ns", self.0.as_secs()),
        }
    }
}

spelled!(Time, "a time such as 30m", {"type": ["string", "number"], "exclusiveMinimum": 0, "examples": ["90s", "30m"]});

/// A number of cores.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cpus(pub f64);

impl FromStr for Cpus {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let cores = text.trim().parse().ok().filter(|cores| (0.01..=1e6).contains(cores));
        cores.map(Self).ok_or("expected a number of cores such as 2 or 1.5, at least 0.01")
    }
}

impl Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

spelled!(Cpus, "a number of cores", {"type": ["number", "string"], "minimum": 0.01});

impl FromStr for Publish {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (outer, inner) =
            ports(text).ok_or("expected PORT or OUTER:INNER, each from 1 to 65535; OUTER 0 takes a free one")?;
        Ok(Self { outer, inner })
    }
}

impl FromStr for HostPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (outer, inner) =
            ports(text).filter(|(outer, _)| *outer > 0).ok_or("expected PORT or OUTER:INNER, each from 1 to 65535")?;
        Ok(Self { outer, inner })
    }
}

impl Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.outer, self.inner)
    }
}

spelled!(HostPort, "PORT or OUTER:INNER", {"type": ["integer", "string"], "minimum": 1, "maximum": 65535});

fn ports(text: &str) -> Option<(u16, u16)> {
    let (outer, inner) = text.split_once(':').unwrap_or((text, text));
    outer.trim().parse().ok().zip(inner.trim().parse().ok().filter(|&port| port > 0))
}

impl Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.outer, self.inner)
    }
}

spelled!(Publish, "PORT or OUTER:INNER", {"type": ["integer", "string"], "minimum": 1, "maximum": 65535});

/// One entry of `git.push`.
#[derive(Clone, Debug, PartialEq)]
pub enum Push {
    Nothing,
    AllButDefault,
    Matching(String),
}

impl FromStr for Push {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(Self::AllButDefault),
            "false" | "no" | "off" => Ok(Self::Nothing),
            word if word.is_empty() || word.contains(char::is_whitespace) => {
                Err("expected one branch or glob, such as agent/*")
            }
            word if word.starts_with(['!', '^']) => Err("a branch cannot be left out; list those that may be pushed"),
            _ => Ok(Self::Matching(text.trim().into())),
        }
    }
}

impl Display for Push {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Nothing => "false",
            Self::AllButDefault => "true",
            Self::Matching(glob) => glob,
        })
    }
}

spelled!(Push, "true, false or a glob of branches", {"type": ["boolean", "string"], "examples": ["agent/*"]});

/// A variable's value. In a file it may be a number or a boolean; from a flag it need not be UTF-8.
#[derive(Clone, Debug)]
pub struct Value(pub OsString);

impl FromStr for Value {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains('\0') { Err("a variable cannot hold a NUL") } else { Ok(Self(text.into())) }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

spelled!(Value, "a string", {"type": ["string", "number", "boolean"]});

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        for text in ["2g", "2G", "2GiB", "2 GB", "2Gi", "2048m", " 2.0 gb ", "2147483648", "2_097_152k"] {
            assert_eq!(text.parse(), Ok(Size(2 << 30)), "{text}");
        }
        for text in ["", "G", "0", "-1G", "2,5G", "1.5", "2 gigs", "2bb", "nan", "inf", "1e9", "99999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn times_read_as_people_write_them() {
        for text in ["90m", "90M", "1.5h", "1h30m", "1h 30min", "90 minutes", "5400", "5400.0"] {
            assert_eq!(text.parse(), Ok(Time(Duration::from_secs(5400))), "{text}");
        }
        for text in ["", "0", "0s", "-5", "nan", "inf", "1:30", "soon", "1000y"] {
            assert!(text.parse::<Time>().is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn what_is_printed_reads_back(number in 1u64..1 << 20, shift in 0u32..33) {
            let (size, time) = (Size(number << shift), Time(Duration::from_nanos(number << shift)));
            prop_assert_eq!(size.to_string().parse(), Ok(size));
            prop_assert_eq!(time.to_string().parse(), Ok(time));
        }
    }
}
