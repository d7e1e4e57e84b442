//! Every routine that a worker serves, once. A row's names go by precision, in the order single,
//! double, complex, double complex, with `-` for one that does not exist.

use crate::family::Family;
use crate::family::Form::{Batched, Plain, Strided};
use crate::operands::*;
use crate::routine::Parameter::{self, *};
use crate::types::Type::{self, BF16, C32, C64, F16, F32, F64, I8, I32};

pub const FAMILIES: &[&[Family]] = &[LEVEL_1, LEVEL_2, LEVEL_3, SOLVERS];

const LEVEL_1: &[Family] = &[
    Family::classic(
        "Isamax Idamax Icamax Izamax",
        &[Count, VEC_N, Forward, INDEX_IO],
    ),
    Family::classic(
        "Isamin Idamin Icamin Izamin",
        &[Count, VEC_N, Forward, INDEX_IO],
    ),
    Family::classic(
        "Sasum Dasum Scasum Dzasum",
        &[Count, VEC_N, Forward, REAL_IO],
    ),
    Family::classic(
        "Snrm2 Dnrm2 Scnrm2 Dznrm2",
        &[Count, VEC_N, Forward, REAL_IO],
    ),
    Family::classic(
        "Sdot Ddot Cdotu Zdotu - - Cdotc Zdotc",
        &[Count, VEC_N, AnyStep, VEC_N, AnyStep, SCALAR_IO],
    ),
    Family::classic(
        "Saxpy Daxpy Caxpy Zaxpy",
        &[Count, SCALAR, VEC_N, AnyStep, VEC_N_IO, AnyStep],
    ),
    Family::classic(
        "Scopy Dcopy Ccopy Zcopy",
        &[Count, VEC_N, AnyStep, VEC_N_IO, AnyStep],
    ),
    Family::classic(
        "Sswap Dswap Cswap Zswap",
        &[Count, VEC_N_IO, AnyStep, VEC_N_IO, AnyStep],
    ),
    Family::classic(
        "Sscal Dscal Cscal Zscal",
        &[Count, SCALAR, VEC_N_IO, Forward],
    ),
    Family::classic("- - Csscal Zdscal", &[Count, REAL, VEC_N_IO, Forward]),
    Family::classic(
        "Srot Drot Crot Zrot",
        &[Count, VEC_N_IO, AnyStep, VEC_N_IO, AnyStep, REAL, SCALAR],
    ),
    Family::classic(
        "- - Csrot Zdrot",
        &[Count, VEC_N_IO, AnyStep, VEC_N_IO, AnyStep, REAL, REAL],
    ),
    Family::classic(
        "Srotg Drotg Crotg Zrotg",
        &[SCALAR_IO, SCALAR_IO, REAL_IO, SCALAR_IO],
    ),
    Family::classic(
        "Srotm Drotm",
        &[Count, VEC_N_IO, AnyStep, VEC_N_IO, AnyStep, GIVENS],
    ),
    Family::classic(
        "Srotmg Drotmg",
        &[SCALAR_IO, SCALAR_IO, SCALAR_IO, SCALAR, GIVENS_IO],
    ),
    Family::typed(
        "AxpyEx",
        &[
            Count, SCALAR, DataType, VEC_N, DataType, AnyStep, VEC_N_IO, DataType, AnyStep,
            Execution,
        ],
        AXPY,
    ),
    Family::typed(
        "ScalEx",
        &[
            Count, SCALAR, DataType, VEC_N_IO, DataType, Forward, Execution,
        ],
        SCAL,
    ),
    Family::typed(
        "DotEx DotcEx",
        &[
            Count, VEC_N, DataType, AnyStep, VEC_N, DataType, AnyStep, SCALAR_IO, DataType,
            Execution,
        ],
        DOT,
    ),
    Family::typed(
        "Nrm2Ex",
        &[
            Count, VEC_N, DataType, Forward, SCALAR_IO, DataType, Execution,
        ],
        NRM2,
    ),
    Family::typed(
        "RotEx",
        &[
            Count, VEC_N_IO, DataType, AnyStep, VEC_N_IO, DataType, AnyStep, SCALAR, SCALAR,
            DataType, Execution,
        ],
        ROT,
    ),
];

const LEVEL_2: &[Family] = &[
    Family::classic(
        "Sgemv Dgemv Cgemv Zgemv",
        &[
            TransA, M, N, SCALAR, MN, Leading, OP_X, Increment, SCALAR, OP_Y_IO, Increment,
        ],
    )
    .forms(&[Plain, Batched, Strided]),
    Family::classic(
        "Sgbmv Dgbmv Cgbmv Zgbmv",
        &[
            TransA, M, N, KL, K, SCALAR, BAND, Leading, OP_X, Increment, SCALAR, OP_Y_IO, Increment,
        ],
    ),
    Family::classic(
        "Ssymv Dsymv Csymv Zsymv - - Chemv Zhemv",
        &[
            Uplo, N, SCALAR, NN, Leading, VEC_N, Increment, SCALAR, VEC_N_IO, Increment,
        ],
    ),
    Family::classic(
        "Ssbmv Dsbmv Chbmv Zhbmv",
        &[
            Uplo, N, K, SCALAR, BAND, Leading, VEC_N, Increment, SCALAR, VEC_N_IO, Increment,
        ],
    ),
    Family::classic(
        "Sspmv Dspmv Chpmv Zhpmv",
        &[
            Uplo, N, SCALAR, PACKED, VEC_N, Increment, SCALAR, VEC_N_IO, Increment,
        ],
    ),
    Family::classic(
        "Strmv Dtrmv Ctrmv Ztrmv Strsv Dtrsv Ctrsv Ztrsv",
        &[Uplo, TransA, Diag, N, NN, Leading, VEC_N_IO, Increment],
    ),
    Family::classic(
        "Stbmv Dtbmv Ctbmv Ztbmv Stbsv Dtbsv Ctbsv Ztbsv",
        &[Uplo, TransA, Diag, N, K, BAND, Leading, VEC_N_IO, Increment],
    ),
    Family::classic(
        "Stpmv Dtpmv Ctpmv Ztpmv Stpsv Dtpsv Ctpsv Ztpsv",
        &[Uplo, TransA, Diag, N, PACKED, VEC_N_IO, Increment],
    ),
    Family::classic(
        "Sger Dger Cgeru Zgeru - - Cgerc Zgerc",
        &[
            M, N, SCALAR, VEC_M, Increment, VEC_N, Increment, MN_IO, Leading,
        ],
    ),
    Family::classic(
        "Ssyr Dsyr Csyr Zsyr",
        &[Uplo, N, SCALAR, VEC_N, Increment, NN_IO, Leading],
    ),
    Family::classic(
        "- - Cher Zher",
        &[Uplo, N, REAL, VEC_N, Increment, NN_IO, Leading],
    ),
    Family::classic(
        "Sspr Dspr Chpr Zhpr",
        &[Uplo, N, REAL, VEC_N, Increment, PACKED_IO],
    ),
    Family::classic(
        "Ssyr2 Dsyr2 Csyr2 Zsyr2 - - Cher2 Zher2",
        &[
            Uplo, N, SCALAR, VEC_N, Increment, VEC_N, Increment, NN_IO, Leading,
        ],
    ),
    Family::classic(
        "Sspr2 Dspr2 Chpr2 Zhpr2",
        &[
            Uplo, N, SCALAR, VEC_N, Increment, VEC_N, Increment, PACKED_IO,
        ],
    ),
];

const LEVEL_3: &[Family] = &[
    Family::classic("Sgemm Dgemm Cgemm Zgemm", GEMM).forms(&[Plain, Batched, Strided]),
    Family::extension("Hgemm", GEMM).forms(&[Plain, Batched, Strided]),
    Family::typed(
        "GemmEx",
        &[
            TransA, TransB, M, N, K, SCALE, OP_A_MK, DataType, Leading, OP_B_KN, DataType, Leading,
            SCALE, MN_IO, DataType, Leading, Compute, Algorithm,
        ],
        PRODUCT,
    )
    .forms(&[Plain, Batched, Strided]),
    Family::classic(
        "Ssymm Dsymm Csymm Zsymm - - Chemm Zhemm",
        &[
            Side, Uplo, M, N, SCALAR, SQUARE, Leading, MN, Leading, SCALAR, MN_IO, Leading,
        ],
    ),
    Family::classic(
        "Ssyrk Dsyrk Csyrk Zsyrk",
        &[
            Uplo, Symmetric, N, K, SCALAR, OP_A_NK, Leading, SCALAR, NN_IO, Leading,
        ],
    ),
    Family::classic(
        "- - Cherk Zherk",
        &[
            Uplo, Hermitian, N, K, REAL, OP_A_NK, Leading, REAL, NN_IO, Leading,
        ],
    ),
    Family::classic("Ssyr2k Dsyr2k Csyr2k Zsyr2k", SYR2K),
    Family::extension("Ssyrkx Dsyrkx Csyrkx Zsyrkx", SYR2K),
    Family::classic("- - Cher2k Zher2k", HER2K),
    Family::extension("- - Cherkx Zherkx", HER2K),
    Family::classic(
        "Strmm Dtrmm Ctrmm Ztrmm",
        &[
            Side, Uplo, TransA, Diag, M, N, SCALAR, SQUARE, Leading, MN, Leading, MN_IO, Leading,
        ],
    ),
    Family::classic(
        "Strsm Dtrsm Ctrsm Ztrsm",
        &[
            Side, Uplo, TransA, Diag, M, N, SCALAR, SQUARE, Leading, MN_IO, Leading,
        ],
    )
    .forms(&[Plain, Batched]),
    Family::extension(
        "Sgeam Dgeam Cgeam Zgeam",
        &[
            TransA, TransB, M, N, SCALAR, OP_A_MN, Leading, SCALAR, OP_B_MN, Leading, MN_IO,
            Leading,
        ],
    ),
    Family::extension(
        "Sdgmm Ddgmm Cdgmm Zdgmm",
        &[Side, M, N, MN, Leading, VEC_SIDE, AnyStep, MN_IO, Leading],
    ),
];

const SOLVERS: &[Family] = &[
    Family::extension(
        "Sgetrf Dgetrf Cgetrf Zgetrf",
        &[N, NN_IO, Leading, PIVOTS_IO, INFOS_IO],
    )
    .forms(&[Batched]),
    Family::extension(
        "Sgetrs Dgetrs Cgetrs Zgetrs",
        &[TransA, N, K, NN, Leading, PIVOTS, NK_IO, Leading, Info],
    )
    .forms(&[Batched]),
    Family::extension(
        "Sgetri Dgetri Cgetri Zgetri",
        &[N, NN, Leading, PIVOTS, NN_IO, Leading, INFOS_IO],
    )
    .forms(&[Batched]),
    Family::extension(
        "Sgeqrf Dgeqrf Cgeqrf Zgeqrf",
        &[M, N, MN_IO, Leading, TAU_IO, Info],
    )
    .forms(&[Batched]),
    Family::extension(
        "Sgels Dgels Cgels Zgels",
        &[
            TransA, M, N, K, MN_IO, Leading, MK_IO, Leading, Info, INFOS_IO,
        ],
    )
    .forms(&[Batched]),
];

const GEMM: &[Parameter] = &[
    TransA, TransB, M, N, K, SCALAR, OP_A_MK, Leading, OP_B_KN, Leading, SCALAR, MN_IO, Leading,
];
const SYR2K: &[Parameter] = &[
    Uplo, Symmetric, N, K, SCALAR, OP_A_NK, Leading, OP_A_NK, Leading, SCALAR, NN_IO, Leading,
];
const HER2K: &[Parameter] = &[
    Uplo, Hermitian, N, K, SCALAR, OP_A_NK, Leading, OP_A_NK, Leading, REAL, NN_IO, Leading,
];

// The types that both cuBLAS and rocBLAS take, in the order of the parameters.
type Types = &'static [&'static [Type]];

const AXPY: Types = &[
    &[F32, F16, F16, F32],
    &[F32, BF16, BF16, F32],
    &[F32, F32, F32, F32],
    &[F64, F64, F64, F64],
    &[C32, C32, C32, C32],
    &[C64, C64, C64, C64],
];
const SCAL: Types = &[
    &[F32, F16, F32],
    &[F32, BF16, F32],
    &[F32, C32, C32],
    &[F64, C64, C64],
    &[F32, F32, F32],
    &[F64, F64, F64],
    &[C32, C32, C32],
    &[C64, C64, C64],
];
const DOT: Types = &[
    &[F16, F16, F16, F32],
    &[BF16, BF16, BF16, F32],
    &[F32, F32, F32, F32],
    &[F64, F64, F64, F64],
    &[C32, C32, C32, C32],
    &[C64, C64, C64, C64],
];
const NRM2: Types = &[
    &[F16, F16, F32],
    &[BF16, BF16, F32],
    &[F32, F32, F32],
    &[F64, F64, F64],
    &[C32, F32, F32],
    &[C64, F64, F64],
];
const ROT: Types = &[
    &[F16, F16, F16, F32],
    &[BF16, BF16, BF16, F32],
    &[C32, C32, F32, C32],
    &[C64, C64, F64, C64],
    &[F32, F32, F32, F32],
    &[F64, F64, F64, F64],
    &[C32, C32, C32, C32],
    &[C64, C64, C64, C64],
];
const PRODUCT: Types = &[
    &[F16, F16, F16, F16],
    &[F16, F16, F16, F32],
    &[F16, F16, F32, F32],
    &[BF16, BF16, BF16, F32],
    &[BF16, BF16, F32, F32],
    &[I8, I8, I32, I32],
    &[F32, F32, F32, F32],
    &[F64, F64, F64, F64],
    &[C32, C32, C32, F32],
    &[C64, C64, C64, F64],
];
