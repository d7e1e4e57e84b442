//! The exported routines. A row has a stem, its prefixes, its arguments after the handle, and the
//! function that serves it. Each is exported as `hipblas`, a prefix, the stem and a suffix.

use telewarp_emulator_blas::DataType;
use telewarp_emulator_blas::Structure::{Hermitian, Symmetric};

use crate::call::{Call, Form, Variant};
use crate::handle::Handle;
use crate::level1::Measure;
use crate::level2::Storage::{Band, Full, Packed};
use crate::level3::Update;
use crate::status::{self, Error, Result, Status};
use crate::{level1, level2, level3, rotation, solver};

/// # Safety
///
/// As for [`Call::new`].
unsafe fn serve(
    handle: Option<&Handle>,
    [prefix, stem, suffix]: [&str; 3],
    words: &[u64],
    routine: fn(&mut Call) -> Result,
) -> Status {
    let variant = Variant {
        precision: match prefix {
            "H" => Some(DataType::F16),
            "S" | "Is" => Some(DataType::F32),
            "D" | "Id" => Some(DataType::F64),
            "C" | "Ic" | "Sc" | "Cs" => Some(DataType::C32),
            "Z" | "Iz" | "Dz" | "Zd" => Some(DataType::C64),
            _ => None,
        },
        form: match stem.split_once("Batched") {
            Some((before, _)) if before.ends_with("Strided") => Form::Strided,
            Some(_) => Form::Batched,
            None => Form::Single,
        },
        wide: suffix == "_64",
    };
    status::of(|| {
        let handle = handle.ok_or(Error::NotInitialized)?;
        // SAFETY: the caller's promise.
        routine(&mut unsafe { Call::new(handle, variant, words) })
    })
}

macro_rules! export {
    ([$($suffix:literal)*] $prefix:literal $stem:literal $arguments:tt $routine:tt) => {
        $(export!($suffix $prefix $stem $arguments $routine);)*
    };
    (
        $suffix:literal $prefix:literal $stem:literal ($($argument:ident)*)
        ($function:path $(, $option:expr)*)
    ) => {
        const _: () = {
            #[unsafe(export_name = concat!("hipblas", $prefix, $stem, $suffix))]
            unsafe extern "C" fn export(handle: Option<&Handle>, $($argument: u64),*) -> Status {
                let (name, words) = ([$prefix, $stem, $suffix], [$($argument),*]);
                // SAFETY: the row has hipBLAS's arguments, and the caller keeps hipBLAS's rules.
                unsafe { serve(handle, name, &words, |call| $function(call $(, $option)*)) }
            }
        };
    };
}

macro_rules! routines {
    ($suffixes:tt $($stem:literal [$($prefix:literal)*] $arguments:tt => $routine:tt;)*) => {
        $($(export!($suffixes $prefix $stem $arguments $routine);)*)*
    };
}

routines! {
    ["" "_64"]

    "amax" ["Is" "Id" "Ic" "Iz"] (n x incx result) => (level1::measure, Measure::Largest);
    "amin" ["Is" "Id" "Ic" "Iz"] (n x incx result) => (level1::measure, Measure::Smallest);
    "asum" ["S" "D" "Sc" "Dz"] (n x incx result) => (level1::measure, Measure::Sum);
    "nrm2" ["S" "D" "Sc" "Dz"] (n x incx result) => (level1::measure, Measure::Norm);
    "axpy" ["S" "D" "C" "Z"] (n alpha x incx y incy) => (level1::add_scaled);
    "copy" ["S" "D" "C" "Z"] (n x incx y incy) => (level1::copy, false);
    "swap" ["S" "D" "C" "Z"] (n x incx y incy) => (level1::copy, true);
    "dot" ["S" "D"] (n x incx y incy result) => (level1::dot, false);
    "dotu" ["C" "Z"] (n x incx y incy result) => (level1::dot, false);
    "dotc" ["C" "Z"] (n x incx y incy result) => (level1::dot, true);
    "scal" ["S" "D" "C" "Z"] (n alpha x incx) => (level1::scale, false);
    "scal" ["Cs" "Zd"] (n alpha x incx) => (level1::scale, true);
    "rot" ["S" "D" "C" "Z"] (n x incx y incy c s) => (rotation::rotate, false);
    "rot" ["Cs" "Zd"] (n x incx y incy c s) => (rotation::rotate, true);
    "rotg" ["S" "D" "C" "Z"] (a b c s) => (rotation::construct);
    "rotm" ["S" "D"] (n x incx y incy param) => (rotation::rotate_modified);
    "rotmg" ["S" "D"] (d1 d2 x1 y1 param) => (rotation::construct_modified);

    "AxpyEx" [""] (n alpha alpha_type x x_type incx y y_type incy execution)
        => (level1::add_scaled);
    "DotEx" [""] (n x x_type incx y y_type incy result result_type execution)
        => (level1::dot, false);
    "DotcEx" [""] (n x x_type incx y y_type incy result result_type execution)
        => (level1::dot, true);
    "Nrm2Ex" [""] (n x x_type incx result result_type execution)
        => (level1::measure, Measure::Norm);
    "RotEx" [""] (n x x_type incx y y_type incy c s cs_type execution) => (rotation::rotate, false);
    "ScalEx" [""] (n alpha alpha_type x x_type incx execution) => (level1::scale, false);

    "gemv" ["S" "D" "C" "Z"] (trans m n alpha a lda x incx beta y incy)
        => (level2::general_product, Full);
    "gemvBatched" ["S" "D" "C" "Z"] (trans m n alpha a lda x incx beta y incy count)
        => (level2::general_product, Full);
    "gemvStridedBatched" ["S" "D" "C" "Z"]
        (trans m n alpha a lda stride_a x incx stride_x beta y incy stride_y count)
        => (level2::general_product, Full);
    "gbmv" ["S" "D" "C" "Z"] (trans m n kl ku alpha a lda x incx beta y incy)
        => (level2::general_product, Band);
    "symv" ["S" "D" "C" "Z"] (uplo n alpha a lda x incx beta y incy)
        => (level2::mirrored_product, Full, Symmetric);
    "sbmv" ["S" "D"] (uplo n k alpha a lda x incx beta y incy)
        => (level2::mirrored_product, Band, Symmetric);
    "spmv" ["S" "D"] (uplo n alpha a x incx beta y incy)
        => (level2::mirrored_product, Packed, Symmetric);
    "hemv" ["C" "Z"] (uplo n alpha a lda x incx beta y incy)
        => (level2::mirrored_product, Full, Hermitian);
    "hbmv" ["C" "Z"] (uplo n k alpha a lda x incx beta y incy)
        => (level2::mirrored_product, Band, Hermitian);
    "hpmv" ["C" "Z"] (uplo n alpha a x incx beta y incy)
        => (level2::mirrored_product, Packed, Hermitian);
    "trmv" ["S" "D" "C" "Z"] (uplo trans diag n a lda x incx) => (level2::triangular, Full, false);
    "tbmv" ["S" "D" "C" "Z"] (uplo trans diag n k a lda x incx)
        => (level2::triangular, Band, false);
    "tpmv" ["S" "D" "C" "Z"] (uplo trans diag n a x incx) => (level2::triangular, Packed, false);
    "trsv" ["S" "D" "C" "Z"] (uplo trans diag n a lda x incx) => (level2::triangular, Full, true);
    "tbsv" ["S" "D" "C" "Z"] (uplo trans diag n k a lda x incx) => (level2::triangular, Band, true);
    "tpsv" ["S" "D" "C" "Z"] (uplo trans diag n a x incx) => (level2::triangular, Packed, true);
    "ger" ["S" "D"] (m n alpha x incx y incy a lda) => (level2::general_update, false);
    "geru" ["C" "Z"] (m n alpha x incx y incy a lda) => (level2::general_update, false);
    "gerc" ["C" "Z"] (m n alpha x incx y incy a lda) => (level2::general_update, true);
    "syr" ["S" "D" "C" "Z"] (uplo n alpha x incx a lda)
        => (level2::mirrored_update, Full, Symmetric, 1);
    "spr" ["S" "D" "C" "Z"] (uplo n alpha x incx a)
        => (level2::mirrored_update, Packed, Symmetric, 1);
    "her" ["C" "Z"] (uplo n alpha x incx a lda) => (level2::mirrored_update, Full, Hermitian, 1);
    "hpr" ["C" "Z"] (uplo n alpha x incx a) => (level2::mirrored_update, Packed, Hermitian, 1);
    "syr2" ["S" "D" "C" "Z"] (uplo n alpha x incx y incy a lda)
        => (level2::mirrored_update, Full, Symmetric, 2);
    "spr2" ["S" "D"] (uplo n alpha x incx y incy a)
        => (level2::mirrored_update, Packed, Symmetric, 2);
    "her2" ["C" "Z"] (uplo n alpha x incx y incy a lda)
        => (level2::mirrored_update, Full, Hermitian, 2);
    "hpr2" ["C" "Z"] (uplo n alpha x incx y incy a)
        => (level2::mirrored_update, Packed, Hermitian, 2);

    "gemm" ["H" "S" "D" "C" "Z"] (trans_a trans_b m n k alpha a lda b ldb beta c ldc)
        => (level3::general_product);
    "gemmBatched" ["H" "S" "D" "C" "Z"] (trans_a trans_b m n k alpha a lda b ldb beta c ldc count)
        => (level3::general_product);
    "gemmStridedBatched" ["H" "S" "D" "C" "Z"]
        (trans_a trans_b m n k alpha a lda stride_a b ldb stride_b beta c ldc stride_c count)
        => (level3::general_product);
    "GemmEx" [""]
        (trans_a trans_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc compute algo)
        => (level3::general_product);
    "GemmBatchedEx" [""]
        (trans_a trans_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc count compute algo)
        => (level3::general_product);
    "GemmStridedBatchedEx" [""]
        (trans_a trans_b m n k alpha a a_type lda stride_a b b_type ldb stride_b
            beta c c_type ldc stride_c count compute algo)
        => (level3::general_product);
    "symm" ["S" "D" "C" "Z"] (side uplo m n alpha a lda b ldb beta c ldc)
        => (level3::mirrored_product, Symmetric);
    "hemm" ["C" "Z"] (side uplo m n alpha a lda b ldb beta c ldc)
        => (level3::mirrored_product, Hermitian);
    "syrk" ["S" "D" "C" "Z"] (uplo trans n k alpha a lda beta c ldc)
        => (level3::rank_update, Symmetric, Update::Square);
    "syrkx" ["S" "D" "C" "Z"] (uplo trans n k alpha a lda b ldb beta c ldc)
        => (level3::rank_update, Symmetric, Update::Mixed);
    "syr2k" ["S" "D" "C" "Z"] (uplo trans n k alpha a lda b ldb beta c ldc)
        => (level3::rank_update, Symmetric, Update::Both);
    "herk" ["C" "Z"] (uplo trans n k alpha a lda beta c ldc)
        => (level3::rank_update, Hermitian, Update::Square);
    "herkx" ["C" "Z"] (uplo trans n k alpha a lda b ldb beta c ldc)
        => (level3::rank_update, Hermitian, Update::Mixed);
    "her2k" ["C" "Z"] (uplo trans n k alpha a lda b ldb beta c ldc)
        => (level3::rank_update, Hermitian, Update::Both);
    "trmm" ["S" "D" "C" "Z"] (side uplo trans diag m n alpha a lda b ldb c ldc)
        => (level3::triangular_product);
    "trsm" ["S" "D" "C" "Z"] (side uplo trans diag m n alpha a lda b ldb)
        => (level3::triangular_solve);
    "trsmBatched" ["S" "D" "C" "Z"] (side uplo trans diag m n alpha a lda b ldb count)
        => (level3::triangular_solve);
    "geam" ["S" "D" "C" "Z"] (trans_a trans_b m n alpha a lda beta b ldb c ldc) => (level3::sum);
    "dgmm" ["S" "D" "C" "Z"] (side m n a lda x incx c ldc) => (level3::diagonal_product);
}

routines! {
    [""]

    "getrfBatched" ["S" "D" "C" "Z"] (n a lda pivots info count) => (solver::factorise_lu);
    "getrsBatched" ["S" "D" "C" "Z"] (trans n nrhs a lda pivots b ldb info count)
        => (solver::solve_lu);
    "getriBatched" ["S" "D" "C" "Z"] (n a lda pivots c ldc info count) => (solver::invert);
    "geqrfBatched" ["S" "D" "C" "Z"] (m n a lda tau info count) => (solver::factorise_qr);
    "gelsBatched" ["S" "D" "C" "Z"] (trans m n nrhs a lda b ldb info device_info count)
        => (solver::least_squares);
}
