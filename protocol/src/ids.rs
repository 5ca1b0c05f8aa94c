//! Ids that are checked when they are parsed, and so are safe in a path, a label or an argument.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Text that is not an id of the expected kind.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not {expected}")]
pub struct InvalidId {
    expected: &'static str,
}

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $prefix:literal, $digits:literal, $expected:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// The id that these bytes spell.
            pub fn from_bytes(bytes: [u8; $digits / 2]) -> Self {
                Self(bytes.iter().fold($prefix.to_owned(), |text, byte| text + &format!("{byte:02x}")))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }

            /// The hexadecimal digits, without a prefix.
            pub fn digits(&self) -> &str {
                &self.0[$prefix.len()..]
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                match text.strip_prefix($prefix) {
                    Some(digits) if digits.len() == $digits && digits.bytes().all(is_digit) => Ok(Self(text)),
                    _ => Err(InvalidId { expected: $expected }),
                }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(
    /// `prj_` and 20 hexadecimal digits.
    ProjectId, "prj_", 20, "a project id (`prj_` and 20 hexadecimal digits)"
);
id!(
    /// `mch_` and 20 hexadecimal digits.
    MachineId, "mch_", 20, "a machine id (`mch_` and 20 hexadecimal digits)"
);
id!(
    /// `agt_` and 20 hexadecimal digits.
    AgentId, "agt_", 20, "an agent id (`agt_` and 20 hexadecimal digits)"
);
id!(
    /// `req_` and 20 hexadecimal digits.
    RequestId, "req_", 20, "a request id (`req_` and 20 hexadecimal digits)"
);
id!(
    /// `apr_` and 20 hexadecimal digits.
    ApprovalId, "apr_", 20, "an approval id (`apr_` and 20 hexadecimal digits)"
);
id!(
    /// `art_` and 20 hexadecimal digits.
    ArtifactId, "art_", 20, "an artifact id (`art_` and 20 hexadecimal digits)"
);
id!(
    /// `trm_` and 20 hexadecimal digits.
    TerminalId, "trm_", 20, "a terminal id (`trm_` and 20 hexadecimal digits)"
);
id!(
    /// `prv_` and 20 hexadecimal digits.
    PreviewId, "prv_", 20, "a preview id (`prv_` and 20 hexadecimal digits)"
);
id!(
    /// `rsv_` and 20 hexadecimal digits.
    ReservationId, "rsv_", 20, "a reservation id (`rsv_` and 20 hexadecimal digits)"
);
id!(
    /// A git commit: 40 hexadecimal digits.
    CommitId, "", 40, "a commit id (40 hexadecimal digits)"
);

fn is_digit(byte: u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'a'..=b'f')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back_what_it_prints() {
        let id = ProjectId::from_bytes([0xab; 10]);
        assert_eq!(id.as_str(), "prj_abababababababababab");
        assert_eq!(id.as_str().parse(), Ok(id));
    }

    #[test]
    fn text_that_could_be_a_path_or_an_option_is_no_id() {
        for text in
            ["", "prj_", "prj_../../../../../../ab", "mch_abababababababababab", "prj_ABABABABABABABABABAB"]
        {
            assert!(text.parse::<ProjectId>().is_err(), "{text}");
        }
        assert!(format!("--{}", "a".repeat(38)).parse::<CommitId>().is_err());
    }
}
