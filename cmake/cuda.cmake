# The CUDA plug-in. The program loads it at run time, and links nothing of CUDA itself.

set(CMAKE_CUDA_ARCHITECTURES ${PLIMSOLL_CUDA_ARCHITECTURES})
list(TRANSFORM CMAKE_CUDA_ARCHITECTURES APPEND -real)
set(CMAKE_CUDA_FLAGS_RELEASE "-O3 -DNDEBUG")
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
# CMake before 3.25.2 does not know that nvcc takes C++20.
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
find_package(CUDAToolkit 12.3 REQUIRED)

plimsoll_fetch(PLIMSOLL_FLASHINFER_DIR WHEEL flashinfer-python==0.6.18
  d5d26edb48f8def0bf28b2c94415aef7f0754e2cd9e3cb3d6e7081262d068aad
  flashinfer/data/include flashinfer/data/cccl)
plimsoll_fetch(PLIMSOLL_NVML_DIR WHEEL nvidia-nvml-dev==13.0.87
  082871368275cf6620fc900f55d8eaf2563b263a38a00a5168e9650bce963ba1
  nvidia/cu13/include)
plimsoll_fetch(PLIMSOLL_NVJPEG_DIR WHEEL nvidia-nvjpeg==13.0.1.86
  f658a05c48702219b3db52e194c2ea1ff0ccd3fbf2b75127b4a573074cc22fd5
  nvidia/cu13/include)

file(GLOB cuda_sources CONFIGURE_DEPENDS src/device/cuda/*.cc src/device/cuda/*.cu)
add_library(plimsoll_cuda MODULE ${cuda_sources})
target_link_libraries(plimsoll_cuda PRIVATE
  plimsoll_device CUDA::cudart_static CUDA::cuda_driver CUDA::cublasLt)
target_include_directories(plimsoll_cuda SYSTEM PRIVATE
  ${PLIMSOLL_NVML_DIR}/nvidia/cu13/include ${PLIMSOLL_NVJPEG_DIR}/nvidia/cu13/include)
target_link_options(plimsoll_cuda PRIVATE LINKER:--no-undefined LINKER:--as-needed)
# A kernel that needs a stack makes the context grow.
target_compile_options(plimsoll_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xptxas=--warn-on-local-memory-usage>")

# The toolkit's folder, but never that of its stub driver.
set(library_folders ${CUDAToolkit_LIBRARY_DIR})
if(SKBUILD)
  # NVIDIA's wheel comes first, so that PyTorch and the plug-in agree on one cuBLAS.
  if(CUDAToolkit_VERSION_MAJOR EQUAL 12)
    list(PREPEND library_folders $ORIGIN/../../nvidia/cublas/lib $ORIGIN/../../nvidia/nvjpeg/lib)
  else()
    list(PREPEND library_folders $ORIGIN/../../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib)
  endif()
  list(PREPEND library_folders $ORIGIN/../../nvidia/nccl/lib)
  install(TARGETS plimsoll_cuda LIBRARY DESTINATION plimsoll/lib)
endif()
set_target_properties(plimsoll_cuda PROPERTIES
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "${library_folders}")

string(REPLACE ";" " " architectures "${PLIMSOLL_CUDA_ARCHITECTURES}")
set_source_files_properties(src/device/cuda/cuda_gpu.cc PROPERTIES
  COMPILE_DEFINITIONS PLIMSOLL_CUDA_ARCHITECTURES="${architectures}")

# FlashInfer needs the CCCL that it ships with, ahead of the toolkit's.
set(flashinfer ${PLIMSOLL_FLASHINFER_DIR}/flashinfer/data)
set_source_files_properties(src/device/cuda/attention.cu PROPERTIES INCLUDE_DIRECTORIES
  "${flashinfer}/include;${flashinfer}/cccl/libcudacxx/include;${flashinfer}/cccl/cub;${flashinfer}/cccl/thrust")
