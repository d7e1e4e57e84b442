//! What Telewarp's parts say to each other, and how.
