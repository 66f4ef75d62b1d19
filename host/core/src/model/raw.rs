//! JSON that is passed on without being looked at.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Object;

/// A JSON object, as text on one line.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawObject(Box<RawValue>);

impl RawObject {
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub fn to_object(&self) -> Object {
        serde_json::from_str(self.as_str()).unwrap_or_default()
    }
}

impl From<&Object> for RawObject {
    fn from(object: &Object) -> Self {
        Self(serde_json::value::to_raw_value(object).expect("a JSON object can be written"))
    }
}
