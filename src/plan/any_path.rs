//! For `#[serde(with)]`. Serde refuses a path that is not UTF-8, so paths and bytes travel percent-encoded.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

const ENCODED: &AsciiSet = &CONTROLS.add(b'%');

pub fn serialize<S: Serializer>(value: &impl Encode, serializer: S) -> Result<S::Ok, S::Error> {
    value.encode().serialize(serializer)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Ok(OsString::from_vec(percent_decode_str(&String::deserialize(deserializer)?).collect()).into())
}

pub trait Encode {
    fn encode(&self) -> Value;
}

macro_rules! encode {
    ($($type:ty $(where $($inner:ident),*)? => |$it:ident| $value:expr;)*) => {$(
        impl$(<$($inner: Encode),*>)? Encode for $type {
            fn encode(&self) -> Value {
                let $it = self;
                $value.into()
            }
        }
    )*};
}

encode! {
    Vec<u8> => |bytes| percent_encode(bytes, ENCODED).to_string();
    OsString => |text| percent_encode(text.as_bytes(), ENCODED).to_string();
    PathBuf => |path| percent_encode(path.as_os_str().as_bytes(), ENCODED).to_string();
    Option<T> where T => |maybe| maybe.as_ref().map(T::encode);
    Vec<T> where T => |list| Vec::from_iter(list.iter().map(T::encode));
    HashSet<T> where T => |set| Vec::from_iter(set.iter().map(T::encode));
    (T, U) where T, U => |pair| vec![pair.0.encode(), pair.1.encode()];
}
