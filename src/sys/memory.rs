//! Giving back memory that a waiting process does not need.

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

/// Long enough that a short run never pays for `shed`.
pub const SETTLING_TIME: Duration = Duration::from_secs(1);

/// Calls `shed` once, when a process that has done its part of the launch has waited for a while.
#[derive(Default)]
pub struct Settling(Option<Instant>);

impl Settling {
    pub fn begin() -> Self {
        Self(Some(Instant::now() + SETTLING_TIME))
    }

    /// Returns how soon to call it again.
    pub fn advance(&mut self) -> Option<Duration> {
        let left = self.0?.checked_duration_since(Instant::now());
        if left.is_none() {
            self.0 = None;
            shed();
        }
        left
    }
}

/// Returns free heap to the kernel, and unmaps this program's code and constants. Those stay in the page cache, from
/// where any that are used again come back by themselves.
pub fn shed() {
    // SAFETY: it releases only memory that no allocation holds, under the allocator's own locks.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    // SAFETY: the callback has the right signature, and ignores the null data pointer.
    unsafe { libc::dl_iterate_phdr(Some(unmap_read_only), std::ptr::null_mut()) };
}

/// Ends the walk at its first object, which is the program.
unsafe extern "C" fn unmap_read_only(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the C library passes a valid description, whose table has `dlpi_phnum` entries.
    let (base, segments) = unsafe {
        ((*object).dlpi_addr as usize, std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()))
    };
    // SAFETY: it only reads a value that the kernel passed at exec.
    let page = unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize;
    for segment in
        segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD && segment.p_flags & libc::PF_W == 0)
    {
        let start = base + segment.p_vaddr as usize;
        let (start, end) = (start.next_multiple_of(page), (start + segment.p_filesz as usize) / page * page);
        // SAFETY: these whole pages of a read-only file mapping were never written, so they read the same afterwards.
        unsafe { libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_DONTNEED) };
    }
    1
}
