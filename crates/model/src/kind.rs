//! What went wrong, in words that hold for every vendor.

macro_rules! kinds {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Kind {
            $($variant,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The name in JSON, which users' programs depend on.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

kinds! {
    IllegalAddress "illegal_address",
    MisalignedAddress "misaligned_address",
    IllegalInstruction "illegal_instruction",
    DeviceAssert "device_assert",
    Trap "trap",
    Arithmetic "arithmetic",
    DeviceException "device_exception",
    EccUncorrectable "ecc_uncorrectable",
    GpuHangReset "gpu_hang_reset",
    FirmwareTimeout "firmware_timeout",
    DeviceLost "device_lost",
    LinkError "link_error",
    NodeFailure "node_failure",
    Segfault "segfault",
    Abort "abort",
    MpiAbort "mpi_abort",
    Exception "exception",
    Error "error",
    OutOfMemory "out_of_memory",
    TimeLimit "time_limit",
    Hang "hang",
    Deadlock "deadlock",
    CollectiveTimeout "collective_timeout",
    CollectiveMismatch "collective_mismatch",
    CommunicationError "communication_error",
    Sanitizer "sanitizer",
    FabricCollision "fabric_collision",
    Killed "killed",
    ExitStatus "exit_status",
    Notice "notice",
}
