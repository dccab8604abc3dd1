//! The global allocator of the `gale` binary. A program that embeds Gale chooses its own.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

/// A smaller allocation may contain no whole huge page.
const MIN_SIZE: usize = 4 << 20;

/// The system allocator, which asks for transparent huge pages for large allocations. Those are mostly
/// tables of keys, whose random accesses would each miss the TLB, and whose growth faults in every page.
pub struct HugePageAllocator;

#[inline(always)]
fn advise_if_large(pointer: *mut u8, size: usize) -> *mut u8 {
    if size >= MIN_SIZE && !pointer.is_null() {
        // The range covers whole pages, so a mapping of its own is not split, and can still be remapped.
        // SAFETY: the advice changes no content, and its pages are mapped. A failure has no effect.
        unsafe {
            let offset = pointer.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
            libc::madvise(pointer.wrapping_sub(offset).cast(), offset + size, libc::MADV_HUGEPAGE);
        }
    }
    pointer
}

// SAFETY: each method passes its arguments to `System`, and returns that result.
unsafe impl GlobalAlloc for HugePageAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        advise_if_large(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        advise_if_large(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        advise_if_large(unsafe { System.realloc(pointer, layout, new_size) }, new_size)
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}
