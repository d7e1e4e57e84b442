//! The kinds of descriptor, with the attributes that versions 12 and 13 give them.

use super::descriptor::{Attribute, Kind};

/// A row is an attribute's name, number, type and default.
macro_rules! kinds {
    ($(
        $(#[$doc:meta])*
        $kind:ident($tag:literal, $bytes:literal) {
            $($name:ident = $number:literal: $type:ty = $default:literal,)*
        }
    )*) => {$(
        $(#[$doc])*
        pub enum $kind {}

        impl $kind {
            $(pub(super) const $name: Attribute<Self> =
                Attribute::new($number, size_of::<$type>(), $default);)*
        }

        impl Kind for $kind {
            const TAG: [u8; 4] = *$tag;
            const BYTES: usize = $bytes;
            const ATTRIBUTES: &[Attribute<Self>] = &[$(Self::$name),*];
        }
    )*};
}

kinds! {
    /// `cublasLtMatrixLayout_t`: how a matrix, or a batch of them, lies in memory.
    Layout(b"twLy", 64) {
        TYPE = 0: u32 = 0,
        ORDER = 1: i32 = 0,
        ROWS = 2: u64 = 0,
        COLUMNS = 3: u64 = 0,
        LEADING = 4: i64 = 0,
        BATCHES = 5: i32 = 1,
        STRIDE = 6: i64 = 0,
        PLANE_OFFSET = 7: i64 = 0,
        BATCH_MODE = 8: u32 = 0,
    }

    /// `cublasLtMatmulDesc_t`: what a multiplication does with its matrices.
    Operation(b"twOp", 256) {
        COMPUTE_TYPE = 0: i32 = 0,
        SCALE_TYPE = 1: i32 = 0,
        POINTER_MODE = 2: i32 = 0,
        TRANSA = 3: i32 = 0,
        TRANSB = 4: i32 = 0,
        TRANSC = 5: i32 = 0,
        FILL_MODE = 6: i32 = 2,
        EPILOGUE = 7: u32 = 1,
        BIAS_POINTER = 8: usize = 0,
        BIAS_BATCH_STRIDE = 10: i64 = 0,
        EPILOGUE_AUX_POINTER = 11: usize = 0,
        EPILOGUE_AUX_LD = 12: i64 = 0,
        EPILOGUE_AUX_BATCH_STRIDE = 13: i64 = 0,
        ALPHA_VECTOR_BATCH_STRIDE = 14: i64 = 0,
        SM_COUNT_TARGET = 15: i32 = 0,
        A_SCALE_POINTER = 17: usize = 0,
        B_SCALE_POINTER = 18: usize = 0,
        C_SCALE_POINTER = 19: usize = 0,
        D_SCALE_POINTER = 20: usize = 0,
        AMAX_D_POINTER = 21: usize = 0,
        EPILOGUE_AUX_DATA_TYPE = 22: i32 = -1,
        EPILOGUE_AUX_SCALE_POINTER = 23: usize = 0,
        EPILOGUE_AUX_AMAX_POINTER = 24: usize = 0,
        FAST_ACCUM = 25: i8 = 0,
        BIAS_DATA_TYPE = 26: i32 = -1,
        ATOMIC_SYNC_NUM_CHUNKS_D_ROWS = 27: i32 = 0,
        ATOMIC_SYNC_NUM_CHUNKS_D_COLS = 28: i32 = 0,
        ATOMIC_SYNC_IN_COUNTERS_POINTER = 29: usize = 0,
        ATOMIC_SYNC_OUT_COUNTERS_POINTER = 30: usize = 0,
        A_SCALE_MODE = 31: i32 = 0,
        B_SCALE_MODE = 32: i32 = 0,
        C_SCALE_MODE = 33: i32 = 0,
        D_SCALE_MODE = 34: i32 = 0,
        EPILOGUE_AUX_SCALE_MODE = 35: i32 = 0,
        D_OUT_SCALE_POINTER = 36: usize = 0,
        D_OUT_SCALE_MODE = 37: i32 = 0,
        EMULATION_DESCRIPTOR = 38: usize = 0,
        ALPHA_BATCH_STRIDE = 39: i64 = 0,
        BETA_BATCH_STRIDE = 40: i64 = 0,
    }

    /// `cublasLtMatmulPreference_t`: limits on the choice of an algorithm.
    Preference(b"twPr", 64) {
        SEARCH_MODE = 0: u32 = 0,
        MAX_WORKSPACE_BYTES = 1: u64 = 0,
        REDUCTION_SCHEME_MASK = 3: u32 = 7,
        MIN_ALIGNMENT_A_BYTES = 5: u32 = 256,
        MIN_ALIGNMENT_B_BYTES = 6: u32 = 256,
        MIN_ALIGNMENT_C_BYTES = 7: u32 = 256,
        MIN_ALIGNMENT_D_BYTES = 8: u32 = 256,
        MAX_WAVES_COUNT = 9: f32 = 0,
        IMPL_MASK = 12: u64 = -1,
        GROUPED_AVERAGE_REDUCTION_DIM = 13: u32 = 0,
        GROUPED_DESC_D_AVERAGE_ROWS = 14: u32 = 0,
        GROUPED_DESC_D_AVERAGE_COLS = 15: u32 = 0,
    }

    /// `cublasLtMatmulAlgo_t`. There is one algorithm, which leaves the choice to the node.
    Algorithm(b"twAl", 64) {
        ID = 0: i32 = 0,
        TILE_ID = 1: u32 = 0,
        SPLITK_NUM = 2: i32 = 1,
        REDUCTION_SCHEME = 3: u32 = 0,
        CTA_SWIZZLING = 4: u32 = 0,
        CUSTOM_OPTION = 5: u32 = 0,
        STAGES_ID = 6: u32 = 0,
        INNER_SHAPE_ID = 7: u16 = 0,
        CLUSTER_SHAPE_ID = 8: u16 = 0,
    }
}
