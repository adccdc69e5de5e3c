//! Asking the processor for memory before it is needed.
//!
//! With many clients, or a server on the same cores, a task finds none of its state in the caches when
//! it is woken. Each line of it would then be waited for in turn; here they are fetched side by side.

const LINE_BYTES: usize = 64;
/// More would push out what is needed sooner.
const MAX_BYTES: usize = 4096;
/// The first level of cache.
const NEAREST: i32 = 0;

#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    if size_of_val(value) == 0 {
        return;
    }
    let start = std::ptr::from_ref(value).cast::<u8>();
    let bytes = size_of_val(value).min(MAX_BYTES) + start.addr() % LINE_BYTES;
    for offset in (0..bytes).step_by(LINE_BYTES) {
        branches::prefetch_read_data::<_, NEAREST>(start.wrapping_add(offset));
    }
}
