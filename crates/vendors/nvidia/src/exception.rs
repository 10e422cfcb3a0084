//! The exception codes of the CUDA debugger API.

use wavetrap_model::Kind::{
    self, DeviceAssert, DeviceException, IllegalAddress, IllegalInstruction, MisalignedAddress,
};

/// Codes 1 to 3, 11, 13, 15 and 16 are retired, but old drivers write them.
const KNOWN: [(Kind, &str); 36] = [
    (IllegalAddress, "Lane Illegal Address"),
    (DeviceException, "Lane User Stack Overflow"),
    (DeviceException, "Device Hardware Stack Overflow"),
    (IllegalInstruction, "Warp Illegal Instruction"),
    (IllegalAddress, "Warp Out of range Address"),
    (MisalignedAddress, "Warp Misaligned Address"),
    (IllegalAddress, "Warp Invalid Address Space"),
    (DeviceException, "Warp Invalid PC"),
    (DeviceException, "Warp Hardware Stack Overflow"),
    (IllegalAddress, "Device Illegal Address"),
    (MisalignedAddress, "Lane Misaligned Address"),
    (DeviceAssert, "Warp Assert"),
    (DeviceException, "Lane Syscall Error"),
    (IllegalAddress, "Warp Illegal Address"),
    (DeviceException, "Lane Non-migratable System Atomic"),
    (DeviceException, "Lane Invalid System Atomic"),
    (IllegalAddress, "Cluster out of range address"),
    (IllegalAddress, "Cluster target block not present"),
    (DeviceException, "Warp Stack Canary"),
    (DeviceException, "Warp Tensor Memory Access Check"),
    (DeviceException, "Warp Tensor Memory Leak"),
    (DeviceException, "Warp Call Requires Newer Driver"),
    (DeviceException, "Warp Misaligned PC"),
    (DeviceException, "Warp PC Overflow"),
    (IllegalInstruction, "Warp Misaligned Register"),
    (IllegalInstruction, "Warp Illegal Instruction Encoding"),
    (IllegalInstruction, "Warp Illegal Instruction Parameter"),
    (IllegalInstruction, "Warp Out of Range Register"),
    (IllegalAddress, "Warp Illegal Constant Address Access"),
    (IllegalAddress, "Warp MMU Fault"),
    (DeviceException, "Warp Barrier Arrival Mismatch"),
    (DeviceException, "Warp Shared Memory Issue"),
    (DeviceException, "Warp API Stack Error"),
    (DeviceException, "Warp Block Not Present"),
    (DeviceException, "Warp User Stack Overflow"),
    (DeviceException, "TMA Syscall Error"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Exception(pub u32);

impl Exception {
    /// The driver's own code for an exception that it cannot name.
    pub const UNKNOWN: Self = Self(u32::MAX);

    /// `None` for 0, which is no exception.
    pub fn from_code(code: u32) -> Option<Self> {
        (code != 0).then_some(Self(code))
    }

    fn row(self) -> Option<&'static (Kind, &'static str)> {
        KNOWN.get((self.0 as usize).checked_sub(1)?)
    }

    pub fn is_known(self) -> bool {
        self.row().is_some()
    }

    pub fn kind(self) -> Kind {
        self.row().map_or(DeviceException, |row| row.0)
    }

    /// As cuda-gdb words it, where it does.
    pub fn name(self) -> String {
        match self.row() {
            Some(row) => row.1.to_owned(),
            None if self == Self::UNKNOWN => "Unknown Exception".to_owned(),
            None => format!("CUDA exception {}", self.0),
        }
    }
}
