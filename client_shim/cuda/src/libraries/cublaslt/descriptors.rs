//! Making descriptors, and setting and getting their attributes.

use telewarp_shim::blas::Status;
use telewarp_shim::blas_lt::{Algorithm, Descriptor, Layout, Operation, Preference};
use telewarp_shim::host::Pointer;

use crate::abi::Out;
use crate::libraries::functions;

/// Adds the accessors of each kind's attributes to a list of functions.
macro_rules! with_accessors {
    ($($kind:ident: $set:ident, $get:ident;)* { $($rest:tt)* }) => {
        functions!(
            type Failure = Status;
            $(
                fn $set(this: Descriptor<$kind>, attribute: u32, from: Pointer, bytes: usize) {
                    this.set(attribute, from, bytes)
                }

                fn $get(
                    this: Descriptor<$kind>,
                    attribute: u32,
                    to: Pointer,
                    room: usize,
                    size: Pointer,
                ) {
                    this.get(attribute, to, room, size)
                }
            )*
            $($rest)*
        );
    };
}

with_accessors! {
    Layout: cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayoutGetAttribute;
    Operation: cublasLtMatmulDescSetAttribute, cublasLtMatmulDescGetAttribute;
    Preference: cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceGetAttribute;
    Algorithm: cublasLtMatmulAlgoConfigSetAttribute, cublasLtMatmulAlgoConfigGetAttribute;
    {
        fn cublasLtMatrixLayoutCreate(
            out: Out<Descriptor<Layout>>,
            element: i32,
            rows: i64,
            columns: i64,
            leading: i64,
        ) {
            let init =
                |it: &Descriptor<_>, room| it.init_layout(room, element, [rows, columns], leading);
            Ok(out.required()?.set(Descriptor::create(init)?)?)
        }

        fn cublasLtMatrixLayoutInit_internal(
            this: Descriptor<Layout>,
            room: usize,
            element: i32,
            rows: i64,
            columns: i64,
            leading: i64,
        ) {
            this.init_layout(room, element, [rows, columns], leading)
        }

        fn cublasLtMatrixLayoutDestroy(this: Descriptor<Layout>) {
            this.destroy()
        }

        fn cublasLtMatmulDescCreate(out: Out<Descriptor<Operation>>, compute: i32, scale: i32) {
            let init = |it: &Descriptor<_>, room| it.init_operation(room, compute, scale);
            Ok(out.required()?.set(Descriptor::create(init)?)?)
        }

        fn cublasLtMatmulDescInit_internal(
            this: Descriptor<Operation>,
            room: usize,
            compute: i32,
            scale: i32,
        ) {
            this.init_operation(room, compute, scale)
        }

        fn cublasLtMatmulDescDestroy(this: Descriptor<Operation>) {
            this.destroy()
        }

        fn cublasLtMatmulPreferenceCreate(out: Out<Descriptor<Preference>>) {
            Ok(out.required()?.set(Descriptor::create(|it, room| it.init(room, &[]))?)?)
        }

        fn cublasLtMatmulPreferenceInit_internal(this: Descriptor<Preference>, room: usize) {
            this.init(room, &[])
        }

        fn cublasLtMatmulPreferenceDestroy(this: Descriptor<Preference>) {
            this.destroy()
        }
    }
}
