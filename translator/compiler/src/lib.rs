//! Translates PTX kernels to AMD code objects.
