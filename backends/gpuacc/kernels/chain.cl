// Runs several kernels, the members, in one launch. A group takes STRIP successive pixels through all of them. Each
// member reads only those pixels from the earlier ones, so a barrier within the group can replace the end of a launch.
#define MEMBER_MEMORY(index) OWN(Shared_of_##index) of_##index;
#define RUN_MEMBER(index)                                \
    OWN(run_of_##index)(ARGUMENTS, &shared.of_##index); \
    if (GROUP_SIZE > 1) barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE);

KERNEL {
    local union { EACH_MEMBER(MEMBER_MEMORY) } shared;
    EACH_MEMBER(RUN_MEMBER)
}
