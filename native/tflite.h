/* The parts of TFLite's C ABI that a delegate needs, as in delegate/tflite/host/abi.py. The layouts hold from 2.14 on. */

#ifndef TFLITE_H
#define TFLITE_H

#include "records.h"

enum { OK = 0, ERROR = 1 };
enum { SHAPE_NOT_KNOWN = 9 }; /* what RESHAPE's `prepare` may return, which is no error */
enum { READ_ONLY = 1, IN_ARENA = 2, LASTING_IN_ARENA = 3, DYNAMIC = 4, KNOWN_WHEN_PREPARED = 5, CUSTOM = 6 };
enum { AFFINE_QUANTIZATION = 1, BLOCKWISE_QUANTIZATION = 2, SHAPED_BLOCKS_QUANTIZATION = 4 };
enum { INT64_TYPE = 4, RESOURCE_TYPE = 14, INT2_TYPE = 20 };
enum { CUSTOM_OP = 32, IF_OP = 118, WHILE_OP = 119, CALL_ONCE_OP = 129, VAR_HANDLE_OP = 142, COMPOSITE_OP = 206 };
enum { READ_VARIABLE_OP = 143, ASSIGN_VARIABLE_OP = 144 };
enum { FULLY_CONNECTED_OP = 9, SEQUENCE_RNN_OP = 35, BIDIRECTIONAL_RNN_OP = 46 };
enum { BUCKETIZE_OP = 147, SCATTER_OP = 190, REDUCE_WINDOW_OP = 198, GENERATOR_OP = 204 };
enum { SCATTER_BODY_OFFSET = 236, REDUCE_WINDOW_BODY_OFFSET = 384 }; /* of a subgraph's number, in the options */
enum { ALLOW_DYNAMIC_TENSORS = 1 };

typedef struct {
    int size;
    int data[]; /* a TfLiteFloatArray has the same layout */
} tflite_array;

typedef struct {
    tflite_array *scale, *zero_point;
    int quantized_dimension;
} tflite_affine;

typedef struct {
    int scale, zero_point; /* indices of tensors */
    int blocksize, quantized_dimension;
} tflite_blockwise;

typedef struct {
    tflite_blockwise common;
    tflite_array *block_shape;
} tflite_shaped_blocks;

typedef struct {
    int earlier_fields[4]; /* the rest is there only from version 15 of the op */
    const uint8_t *quant_spec;
    int quant_spec_size;
} tflite_fully_connected;

typedef struct {
    const char *name; /* it points into the model's flatbuffer */
    int subgraph_index;
} tflite_composite;

typedef struct {
    int format, extent;
    tflite_array *segments, *indices;
} tflite_sparse_level;

typedef struct {
    tflite_array *order, *block_axes;
    tflite_sparse_level *levels;
    int count;
} tflite_sparsity;

typedef struct {
    int type;
    void *data;
    tflite_array *dims;
    float scale;
    int zero_point, allocation_type;
    size_t bytes;
    const void *allocation;
    const char *name;
    void *delegate;
    int buffer_handle;
    bool data_is_stale, is_variable;
    struct {
        int type;
        void *params;
    } quantization;
    tflite_sparsity *sparsity;
    tflite_array *dims_signature;
} tflite_tensor;

typedef struct {
    tflite_array *inputs, *outputs, *intermediates, *temporaries;
    void *user_data, *builtin_data;
    const void *custom_initial_data;
    int custom_initial_data_size;
    void *delegate;
    bool might_have_side_effect;
} tflite_node;

typedef struct tflite_context tflite_context;

typedef struct {
    void *(*init)(tflite_context *, const char *buffer, size_t length);
    void (*free)(tflite_context *, void *user_data);
    int (*prepare)(tflite_context *, tflite_node *);
    int (*invoke)(tflite_context *, tflite_node *);
    void *profiling_string;
    int builtin_code;
    const char *custom_name;
    int version;
    void *registration_external, *async_kernel;
    int64_t inplace_operator;
    void *spare[8]; /* it is passed by value, so a later host must find zeros in any new field */
} tflite_registration;

typedef struct tflite_delegate {
    void *data;
    int (*prepare)(tflite_context *, struct tflite_delegate *);
    void *copy_from_buffer_handle, *copy_to_buffer_handle, *free_buffer_handle;
    int64_t flags;
    void *opaque_delegate_builder, *spare[8];
} tflite_delegate;

typedef struct {
    tflite_delegate *delegate;
    tflite_array *nodes, *inputs, *outputs;
} tflite_partition;

typedef struct {
    int count;
    const float *boundaries;
} tflite_bucketize;

typedef int (*tflite_get_node)(tflite_context *, int index, tflite_node **, tflite_registration **);
typedef int (*tflite_acquire_context)(tflite_context *, int number, tflite_context **);

struct tflite_context {
    size_t tensors_size;
    int (*GetExecutionPlan)(tflite_context *, tflite_array **);
    tflite_tensor *tensors;
    void *impl;
    int (*ResizeTensor)(tflite_context *, tflite_tensor *, tflite_array *);
    void (*ReportError)(tflite_context *, const char *format, ...);
    int (*AddTensors)(tflite_context *, int count, int *first);
    tflite_get_node GetNodeAndRegistration;
    int (*ReplaceNodeSubsetsWithDelegateKernels)(tflite_context *, tflite_registration, const tflite_array *,
                                                 tflite_delegate *);
    int recommended_num_threads;
    void *GetExternalContext, *SetExternalContext;
    bool allow_fp32_relax_to_fp16;
    void *profiler, *for_microcontrollers[4], *ResizeTensorExplicit;
    int (*PreviewDelegatePartitioning)(tflite_context *, const tflite_array *, tflite_partition **, int *count);
    void *GetTensor, *GetEvalTensor, *GetModelMetadata;
    tflite_acquire_context AcquireSubgraphContext;
    int (*ReleaseSubgraphContext)(tflite_context *, int number);
};

/* Both give memory from malloc, or NULL. The first leaves the elements unset. */
tflite_array *array_new(size_t size);
tflite_array *array_copy(const tflite_array *array);

#endif
