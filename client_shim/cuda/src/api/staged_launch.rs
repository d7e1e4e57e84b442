//! The deprecated launches, whose block and arguments are set beforehand.

use telewarp_shim::host::Pointer;
use telewarp_shim::module::Function;
use telewarp_shim::stream::{DefaultStream, Stream};
use telewarp_shim::{Handle, Result};

use crate::export::exports;

exports!(
    #[since(2000 = "")]
    fn cuFuncSetBlockShape(function: Handle<Function>, x: u32, y: u32, z: u32) {
        function.get()?.staged.lock().set_block([x, y, z])
    }

    #[since(2000 = "")]
    fn cuFuncSetSharedSize(function: Handle<Function>, bytes: u32) {
        function.get()?.staged.lock().dynamic_shared_bytes = bytes;
        Ok(())
    }

    #[since(2000 = "")]
    fn cuParamSetSize(function: Handle<Function>, bytes: u32) {
        function.get()?.staged.lock().set_size(bytes)
    }

    #[since(2000 = "")]
    fn cuParamSeti(function: Handle<Function>, offset: i32, value: u32) {
        (function.get()?.staged.lock()).write(offset, &value.to_le_bytes())
    }

    #[since(2000 = "")]
    fn cuParamSetf(function: Handle<Function>, offset: i32, value: f32) {
        (function.get()?.staged.lock()).write(offset, &value.to_le_bytes())
    }

    #[since(2000 = "")]
    fn cuParamSetv(function: Handle<Function>, offset: i32, from: Pointer, bytes: u32) {
        (function.get()?.staged.lock()).write_from(offset, from, bytes)
    }

    #[since(2000 = "")]
    fn cuLaunch(function: Handle<Function>) {
        launch(function, [1, 1], Handle::NULL)
    }

    #[since(2000 = "")]
    fn cuLaunchGrid(function: Handle<Function>, width: u32, height: u32) {
        launch(function, [width, height], Handle::NULL)
    }

    #[since(2000 = "")]
    fn cuLaunchGridAsync(function: Handle<Function>, x: u32, y: u32, stream: Handle<Stream>) {
        launch(function, [x, y], stream)
    }
);

fn launch(function: Handle<Function>, grid: [u32; 2], stream: Handle<Stream>) -> Result {
    (DefaultStream::Legacy.or(stream)?).launch_staged(&*function.get()?, grid)
}
