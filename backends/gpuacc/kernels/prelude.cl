// The start of every program. Upper-case names that a template does not define come from the Python file beside it.

// Some integer results are computed through floats, so each operation must round separately.
#pragma OPENCL FP_CONTRACT OFF

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#ifdef cl_arm_integer_dot_product_int8
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

#define INLINE static inline __attribute__((always_inline))
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void OWN(run)(KERNEL_PARAMETERS)
// A long launch is split into pieces with offsets. OpenCL adds the offset to the global id, but not to the group id.
#define ITEM_ID ((uint)get_global_id(0))
#define GROUP_ID ((uint)get_group_id(0) + (uint)get_global_offset(0) / GROUP_SIZE)
#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)
#define CEIL_DIVIDE(a, b) (((a) + (b) - 1) / (b))
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define CLAMP(index, extent) ((index) < 0 ? 0 : LESSER(index, (extent) - 1))

// The order of a top-k: the greater key first, and of equal keys the one with the lower index.
#define PRECEDES(key, index, other_key, other) ((key) > (other_key) || ((key) == (other_key) && (index) < (other)))
