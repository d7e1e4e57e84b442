//! Makes the dynamic loader pick Telewarp's libraries over NVIDIA's.
