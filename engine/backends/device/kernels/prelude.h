// Lets one source compile as CUDA and as OpenCL C 1.2. Grids have one dimension, every group has
// GROUP_SIZE work items, and a kernel must give the same result on any number of groups.
#ifdef __OPENCL_VERSION__

typedef long Index;
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define FUNCTION
#define GLOBAL __global
#define SHARED __local
#define SHARED_POINTER __local
#define ITEM_IN_GROUP ((int)get_local_id(0))
#define GROUP_ID ((Index)get_group_id(0))
#define GROUP_COUNT ((Index)get_num_groups(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define MULTIPLY_HIGH(a, b) mul_hi(a, b)
#define FLOAT_BITS(x) as_int(x)
#define BITS_FLOAT(x) as_float(x)
#define COMPARE_AND_SWAP(address, old, value) \
  atomic_cmpxchg((volatile __global int*)(address), old, value)

#else

typedef long long Index;
#define KERNEL extern "C" __global__ __launch_bounds__(GROUP_SIZE) void
#define FUNCTION static __device__
#define GLOBAL
#define SHARED __shared__
#define SHARED_POINTER
#define ITEM_IN_GROUP ((int)threadIdx.x)
#define GROUP_ID ((Index)blockIdx.x)
#define GROUP_COUNT ((Index)gridDim.x)
#define BARRIER() __syncthreads()
#define MULTIPLY_HIGH(a, b) __umulhi(a, b)
#define FLOAT_BITS(x) __float_as_int(x)
#define BITS_FLOAT(x) __int_as_float(x)
#define COMPARE_AND_SWAP(address, old, value) atomicCAS((int*)(address), old, value)

#endif

// Each work item takes its share of [0, count).
#define FOR_EACH_ITEM(i, count) \
  for (Index i = GROUP_ID * GROUP_SIZE + ITEM_IN_GROUP; i < (count); i += GROUP_COUNT * GROUP_SIZE)
// Each group takes its share of [0, count), so the loop's body may hold barriers.
#define FOR_EACH_GROUP(i, count) for (Index i = GROUP_ID; i < (count); i += GROUP_COUNT)
// The work items of one group share [0, count).
#define FOR_EACH_IN_GROUP(i, count) for (Index i = ITEM_IN_GROUP; i < (count); i += GROUP_SIZE)
