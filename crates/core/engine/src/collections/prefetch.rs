//! Software prefetching.

/// Asks the processor to start loading a value into its cache. A value of up to 256 bytes is loaded
/// whole, and a larger one only in part.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, last) =
        (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).saturating_sub(1));
    // Cache lines have 64 bytes, so for a value of up to 128 bytes, its first, middle and last
    // bytes touch all its lines.
    prefetch_line(start);
    prefetch_line(start.wrapping_add(last / 2));
    prefetch_line(start.wrapping_add(last));
    if last >= 128 {
        prefetch_line(start.wrapping_add(last / 4));
        prefetch_line(start.wrapping_add(last - last / 4));
    }
}

/// Prefetches the one cache line at an address, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch_line<T>(address: *const T) {
    branches::prefetch_read_data::<T, 0>(address);
}
