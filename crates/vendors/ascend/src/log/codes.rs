//! The codes with which the runtime's calls report a failure of the device.

use wavetrap_logs::pattern;
use wavetrap_model::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReturnCode {
    pub number: u32,
    pub meaning: &'static str,
    pub kind: Kind,
}

const CODES: [(u32, &str, Kind); 13] = [
    (507_001, "task exception", Kind::DeviceException),
    (507_011, "model execution failed", Kind::DeviceException),
    (507_014, "AI core timeout", Kind::Hang),
    (507_015, "AI core exception", Kind::DeviceException),
    (507_016, "AI core trap", Kind::Trap),
    (507_018, "AI CPU exception", Kind::DeviceException),
    (507_034, "vector core timeout", Kind::Hang),
    (507_035, "vector core exception", Kind::DeviceException),
    (507_036, "vector core trap", Kind::Trap),
    (507_048, "mixed task timeout", Kind::Hang),
    (507_049, "mixed task exception", Kind::DeviceException),
    (507_050, "mixed task trap", Kind::Trap),
    (507_057, "suspected remote error", Kind::CommunicationError),
];

impl ReturnCode {
    pub const TRIGGERS: [&str; 8] = [
        "runtime result = 5070",
        "ErrCode=5070",
        "error code is 5070",
        "error code:5070",
        "error code: 5070",
        "return: 5070",
        "failed: 5070",
        "aclError:5070",
    ];

    /// The codes that are not listed say nothing of a kernel, and are left to the traceback.
    pub fn find(text: &str) -> Option<Self> {
        let found = pattern!(
            r"(?:runtime result = |ErrCode=|error code(?: is |: ?)|aclError:|acl\w+.*(?:return|failed): )(5070\d\d)\b"
        );
        let number: u32 = found.captures(text)?[1].parse().ok()?;
        let &(number, meaning, kind) = CODES.iter().find(|row| row.0 == number)?;
        Some(Self { number, meaning, kind })
    }

    pub fn name(self) -> String {
        format!("{} ({})", self.number, self.meaning)
    }
}
