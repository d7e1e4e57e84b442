//! `CUresult`: every code that the driver API defines, with its name and a description.

use std::ffi::CStr;

/// What a driver call comes to.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// The code of `CUDA_SUCCESS`.
pub const SUCCESS: u32 = 0;

const fn c_text(text: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(text) => text,
        Err(_) => panic!("a name or description holds a NUL"),
    }
}

macro_rules! errors {
    ($($variant:ident = $code:literal, $name:literal, $text:literal;)*) => {
        /// A `CUresult` other than success. Its text is what `cuGetErrorString` returns.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
        #[repr(u32)]
        pub enum Error {
            $(#[doc = $text] #[error($text)] $variant = $code,)*
        }

        const DESCRIPTIONS: &[(u32, &CStr, &CStr)] = &[
            (SUCCESS, c"CUDA_SUCCESS", c"no error"),
            $(($code, c_text(concat!("CUDA_ERROR_", $name, "\0")), c_text(concat!($text, "\0"))),)*
        ];
    };
}

/// The name and the description of a `CUresult`.
pub fn describe(code: u32) -> Option<(&'static CStr, &'static CStr)> {
    let &(_, name, text) = DESCRIPTIONS.iter().find(|entry| entry.0 == code)?;
    Some((name, text))
}

errors! {
    InvalidValue = 1, "INVALID_VALUE", "invalid argument";
    OutOfMemory = 2, "OUT_OF_MEMORY", "out of memory";
    NotInitialized = 3, "NOT_INITIALIZED", "the driver is not initialised";
    Deinitialized = 4, "DEINITIALIZED", "the driver is shutting down";
    ProfilerDisabled = 5, "PROFILER_DISABLED", "the profiler is disabled";
    ProfilerNotInitialized = 6, "PROFILER_NOT_INITIALIZED", "the profiler is not initialised";
    ProfilerAlreadyStarted = 7, "PROFILER_ALREADY_STARTED", "the profiler is already running";
    ProfilerAlreadyStopped = 8, "PROFILER_ALREADY_STOPPED", "the profiler is already stopped";
    StubLibrary = 34, "STUB_LIBRARY", "the driver is a stub";
    CallRequiresNewerDriver = 36, "CALL_REQUIRES_NEWER_DRIVER", "the call needs a newer driver";
    DeviceUnavailable = 46, "DEVICE_UNAVAILABLE", "the device is busy or unavailable";
    MulticastResourceFull = 47, "MULTICAST_RESOURCE_FULL", "no room in the multicast object";
    NoDevice = 100, "NO_DEVICE", "no CUDA device was found";
    InvalidDevice = 101, "INVALID_DEVICE", "invalid device ordinal";
    DeviceNotLicensed = 102, "DEVICE_NOT_LICENSED", "the device has no licence";
    InvalidImage = 200, "INVALID_IMAGE", "the kernel image is invalid";
    InvalidContext = 201, "INVALID_CONTEXT", "invalid device context";
    ContextAlreadyCurrent = 202, "CONTEXT_ALREADY_CURRENT", "the context is already current";
    MapFailed = 205, "MAP_FAILED", "mapping failed";
    UnmapFailed = 206, "UNMAP_FAILED", "unmapping failed";
    ArrayIsMapped = 207, "ARRAY_IS_MAPPED", "the array is mapped";
    AlreadyMapped = 208, "ALREADY_MAPPED", "already mapped";
    NoBinaryForGpu = 209, "NO_BINARY_FOR_GPU", "the program holds no PTX for this device";
    AlreadyAcquired = 210, "ALREADY_ACQUIRED", "already acquired";
    NotMapped = 211, "NOT_MAPPED", "not mapped";
    NotMappedAsArray = 212, "NOT_MAPPED_AS_ARRAY", "not mapped as an array";
    NotMappedAsPointer = 213, "NOT_MAPPED_AS_POINTER", "not mapped as a pointer";
    EccUncorrectable = 214, "ECC_UNCORRECTABLE", "uncorrectable memory error";
    UnsupportedLimit = 215, "UNSUPPORTED_LIMIT", "the device has no such limit";
    ContextAlreadyInUse = 216, "CONTEXT_ALREADY_IN_USE", "the context is in use";
    PeerAccessUnsupported = 217, "PEER_ACCESS_UNSUPPORTED", "no peer access between the devices";
    InvalidPtx = 218, "INVALID_PTX", "the PTX could not be compiled";
    InvalidGraphicsContext = 219, "INVALID_GRAPHICS_CONTEXT", "invalid graphics context";
    NvlinkUncorrectable = 220, "NVLINK_UNCORRECTABLE", "uncorrectable link error";
    JitCompilerNotFound = 221, "JIT_COMPILER_NOT_FOUND", "no compiler for PTX was found";
    UnsupportedPtxVersion = 222, "UNSUPPORTED_PTX_VERSION", "the PTX version is too new";
    JitCompilationDisabled = 223, "JIT_COMPILATION_DISABLED", "compiling PTX is disabled";
    UnsupportedExecAffinity = 224, "UNSUPPORTED_EXEC_AFFINITY", "no such execution affinity";
    UnsupportedDevsideSync = 225, "UNSUPPORTED_DEVSIDE_SYNC", "kernels cannot synchronise";
    Contained = 226, "CONTAINED", "a device error was contained";
    InsufficientLoaderVersion = 227, "INSUFFICIENT_LOADER_VERSION", "the loader is too old";
    InvalidSource = 300, "INVALID_SOURCE", "the kernel source is invalid";
    FileNotFound = 301, "FILE_NOT_FOUND", "file not found";
    SharedObjectSymbolNotFound = 302, "SHARED_OBJECT_SYMBOL_NOT_FOUND", "a symbol did not resolve";
    SharedObjectInitFailed = 303, "SHARED_OBJECT_INIT_FAILED", "a shared object did not start";
    OperatingSystem = 304, "OPERATING_SYSTEM", "an operating system call failed";
    InvalidHandle = 400, "INVALID_HANDLE", "invalid resource handle";
    IllegalState = 401, "ILLEGAL_STATE", "not allowed in the present state";
    LossyQuery = 402, "LOSSY_QUERY", "the query would lose information";
    NotFound = 500, "NOT_FOUND", "named symbol not found";
    NotReady = 600, "NOT_READY", "the work is not finished yet";
    IllegalAddress = 700, "ILLEGAL_ADDRESS", "a kernel accessed an illegal address";
    LaunchOutOfResources = 701, "LAUNCH_OUT_OF_RESOURCES", "the launch needs too many resources";
    LaunchTimeout = 702, "LAUNCH_TIMEOUT", "the launch timed out";
    LaunchIncompatibleTexturing = 703, "LAUNCH_INCOMPATIBLE_TEXTURING",
        "incompatible texturing mode";
    PeerAccessAlreadyEnabled = 704, "PEER_ACCESS_ALREADY_ENABLED", "peer access is already on";
    PeerAccessNotEnabled = 705, "PEER_ACCESS_NOT_ENABLED", "peer access is not on";
    PrimaryContextActive = 708, "PRIMARY_CONTEXT_ACTIVE", "the primary context is active";
    ContextIsDestroyed = 709, "CONTEXT_IS_DESTROYED", "the context is destroyed";
    Assert = 710, "ASSERT", "an assertion failed in a kernel";
    TooManyPeers = 711, "TOO_MANY_PEERS", "too many peers";
    HostMemoryAlreadyRegistered = 712, "HOST_MEMORY_ALREADY_REGISTERED", "already registered";
    HostMemoryNotRegistered = 713, "HOST_MEMORY_NOT_REGISTERED", "not registered";
    HardwareStackError = 714, "HARDWARE_STACK_ERROR", "a kernel's stack is corrupt";
    IllegalInstruction = 715, "ILLEGAL_INSTRUCTION", "a kernel ran an illegal instruction";
    MisalignedAddress = 716, "MISALIGNED_ADDRESS", "misaligned address";
    InvalidAddressSpace = 717, "INVALID_ADDRESS_SPACE", "wrong address space";
    InvalidPc = 718, "INVALID_PC", "invalid program counter";
    LaunchFailed = 719, "LAUNCH_FAILED", "the launch failed";
    CooperativeLaunchTooLarge = 720, "COOPERATIVE_LAUNCH_TOO_LARGE", "too many blocks";
    TensorMemoryLeak = 721, "TENSOR_MEMORY_LEAK", "tensor memory was not freed";
    NotPermitted = 800, "NOT_PERMITTED", "operation not permitted";
    NotSupported = 801, "NOT_SUPPORTED", "operation not supported";
    SystemNotReady = 802, "SYSTEM_NOT_READY", "the system is not ready";
    SystemDriverMismatch = 803, "SYSTEM_DRIVER_MISMATCH", "the drivers do not match";
    CompatNotSupportedOnDevice = 804, "COMPAT_NOT_SUPPORTED_ON_DEVICE", "no forward compatibility";
    MpsConnectionFailed = 805, "MPS_CONNECTION_FAILED", "cannot connect to MPS";
    MpsRpcFailure = 806, "MPS_RPC_FAILURE", "a call to MPS failed";
    MpsServerNotReady = 807, "MPS_SERVER_NOT_READY", "the MPS server is not ready";
    MpsMaxClientsReached = 808, "MPS_MAX_CLIENTS_REACHED", "MPS has too many clients";
    MpsMaxConnectionsReached = 809, "MPS_MAX_CONNECTIONS_REACHED", "MPS is out of connections";
    MpsClientTerminated = 810, "MPS_CLIENT_TERMINATED", "MPS ended the client";
    CdpNotSupported = 811, "CDP_NOT_SUPPORTED", "no dynamic parallelism";
    CdpVersionMismatch = 812, "CDP_VERSION_MISMATCH", "mixed dynamic parallelism";
    StreamCaptureUnsupported = 900, "STREAM_CAPTURE_UNSUPPORTED", "not allowed in a capture";
    StreamCaptureInvalidated = 901, "STREAM_CAPTURE_INVALIDATED", "the capture has failed";
    StreamCaptureMerge = 902, "STREAM_CAPTURE_MERGE", "two captures would merge";
    StreamCaptureUnmatched = 903, "STREAM_CAPTURE_UNMATCHED", "another stream's capture";
    StreamCaptureUnjoined = 904, "STREAM_CAPTURE_UNJOINED", "a fork was not joined";
    StreamCaptureIsolation = 905, "STREAM_CAPTURE_ISOLATION", "a wait across captures";
    StreamCaptureImplicit = 906, "STREAM_CAPTURE_IMPLICIT", "a wait on the legacy stream";
    CapturedEvent = 907, "CAPTURED_EVENT", "the event was recorded in a capture";
    StreamCaptureWrongThread = 908, "STREAM_CAPTURE_WRONG_THREAD", "another thread's capture";
    Timeout = 909, "TIMEOUT", "the wait timed out";
    GraphExecUpdateFailure = 910, "GRAPH_EXEC_UPDATE_FAILURE", "the update was refused";
    ExternalDevice = 911, "EXTERNAL_DEVICE", "an external device failed";
    InvalidClusterSize = 912, "INVALID_CLUSTER_SIZE", "invalid cluster size";
    FunctionNotLoaded = 913, "FUNCTION_NOT_LOADED", "the function is not loaded";
    InvalidResourceType = 914, "INVALID_RESOURCE_TYPE", "invalid resource type";
    InvalidResourceConfiguration = 915, "INVALID_RESOURCE_CONFIGURATION", "invalid resources";
    KeyRotation = 916, "KEY_ROTATION", "key rotation failed";
    StreamDetached = 917, "STREAM_DETACHED", "the stream is detached";
    GraphRecaptureFailure = 918, "GRAPH_RECAPTURE_FAILURE", "the recapture failed";
    FabricNotReady = 919, "FABRIC_NOT_READY", "the fabric is not ready";
    Unknown = 999, "UNKNOWN", "unknown error";
}
