//! Tells from a failed program's last words whether its GPU's memory ran out.

use tallyho_core::model::ItemError;

/// As PyTorch, the CUDA runtime and driver, CuPy, JAX, TensorFlow, cuBLAS and cuDNN put it.
const PHRASES: [&str; 10] = [
    "CUDA out of memory",
    "CUDA error: out of memory",
    "cudaErrorMemoryAllocation",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cuda.memory.OutOfMemoryError",
    "OutOfMemoryError: Out of memory allocating",
    "RESOURCE_EXHAUSTED: Out of memory",
    "OOM when allocating tensor",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUDNN_STATUS_ALLOC_FAILED",
];

pub fn has_run_out(error: &ItemError) -> bool {
    PHRASES.iter().any(|phrase| error.message.contains(phrase))
}
