//! Finding the function that a wrapper stands in front of: the C library's, or another preloaded library's.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *mut c_char;
    safe fn __errno_location() -> *mut c_int;
}

pub const EPERM: c_int = 1;
pub const ENOSYS: c_int = 38;

pub struct Next {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
}

impl Next {
    /// `name` ends in a NUL.
    pub const fn named(name: &'static str) -> Self {
        match CStr::from_bytes_with_nul(name.as_bytes()) {
            Ok(name) => Self {
                name,
                address: AtomicPtr::new(null_mut()),
            },
            Err(_) => panic!(),
        }
    }

    /// Null if there is none. Another library's constructor may call a wrapper before ours has run.
    pub fn address(&self) -> *mut c_void {
        const RTLD_NEXT: *mut c_void = -1_isize as *mut c_void;
        if self.address.load(Relaxed).is_null() {
            // SAFETY: the name is a C string, and `errno` is this thread's.
            unsafe {
                let errno = *__errno_location();
                self.address
                    .store(dlsym(RTLD_NEXT, self.name.as_ptr()), Relaxed);
                if self.address.load(Relaxed).is_null() {
                    dlerror();
                }
                *__errno_location() = errno;
            }
        }
        self.address.load(Relaxed)
    }
}

/// What a function gives when it fails.
pub trait Failure {
    const VALUE: Self;
}

impl Failure for c_int {
    const VALUE: Self = -1;
}

impl Failure for isize {
    const VALUE: Self = -1;
}

impl<T> Failure for *mut T {
    const VALUE: Self = null_mut();
}

pub fn fail<T: Failure>(errno: c_int) -> T {
    // SAFETY: `errno` is this thread's.
    unsafe { *__errno_location() = errno };
    T::VALUE
}

pub fn refuse<T: Failure>() -> T {
    fail(EPERM)
}
