//! The just-in-time linker.

use std::ffi::c_void;

use telewarp_shim::Handle;
use telewarp_shim::host::Pointer;
use telewarp_shim::module::{Image, Link};

use super::jit::Options;
use crate::abi::{In, Out, Text};
use crate::export::exports;

exports!(
    #[since(5050 = "", 6050 = "_v2")]
    fn cuLinkCreate(count: u32, keys: In<u32>, values: In<Out<c_void>>, link: Out<Handle<Link>>) {
        let outputs = Options(keys, values, count).outputs()?;
        link.required()?.set(Link::create(Box::new(move |report| {
            outputs.write(&report.notes, &report.errors, report.time);
        }))?)
    }

    #[since(5050 = "", 6050 = "_v2")]
    fn cuLinkAddData(
        link: Handle<Link>,
        kind: u32,
        data: Pointer,
        bytes: usize,
        name: Text,
        count: u32,
        keys: In<u32>,
        values: In<Out<c_void>>,
    ) {
        let link = link.get()?;
        Options(keys, values, count).check_for_one_input()?;
        link.add_data(kind.try_into()?, data, bytes, name.name().ok())
    }

    #[since(5050 = "", 6050 = "_v2")]
    fn cuLinkAddFile(
        link: Handle<Link>,
        kind: u32,
        path: Text,
        count: u32,
        keys: In<u32>,
        values: In<Out<c_void>>,
    ) {
        let (link, kind, path) = (link.get()?, kind.try_into()?, path.path()?);
        Options(keys, values, count).check_for_one_input()?;
        let name = path.to_string_lossy();
        link.add(kind, Image::in_file(path)?.bytes(), Some(&name))
    }

    #[since(5050 = "")]
    fn cuLinkComplete(link: Handle<Link>, image: Out<*const u8>, bytes: Out<usize>) {
        let (link, image) = (link.get()?, image.required()?);
        let made = link.complete()?;
        bytes.offer(made.1);
        image.set(made.0)
    }

    #[since(5050 = "")]
    fn cuLinkDestroy(link: Handle<Link>) {
        Link::destroy(link)
    }
);
