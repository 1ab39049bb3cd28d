# What pip installs, and for which GPUs. The environment variables NVCC and CUDA_ARCHITECTURES mean
# what they mean to the Makefile.

install(TARGETS plimsoll_native LIBRARY DESTINATION plimsoll)
install(TARGETS plimsoll RUNTIME DESTINATION plimsoll/bin)

function(plimsoll_find_cuda variable)
  execute_process(COMMAND bash ${PROJECT_SOURCE_DIR}/scripts/find-cuda.sh ${ARGN}
                  OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

if(DEFINED ENV{NVCC})
  set(nvcc "$ENV{NVCC}")
else()
  plimsoll_find_cuda(nvcc compiler)
endif()

if(NOT DEFINED ENV{CUDA_ARCHITECTURES})
  plimsoll_find_cuda(PLIMSOLL_CUDA_ARCHITECTURES architectures ${nvcc})
elseif("$ENV{CUDA_ARCHITECTURES}" STREQUAL "all")
  plimsoll_find_cuda(PLIMSOLL_CUDA_ARCHITECTURES supported ${nvcc})
else()
  set(PLIMSOLL_CUDA_ARCHITECTURES "$ENV{CUDA_ARCHITECTURES}")
endif()

if(PLIMSOLL_CUDA_ARCHITECTURES)
  if(NOT nvcc)
    message(FATAL_ERROR
      " CUDA_ARCHITECTURES is ${PLIMSOLL_CUDA_ARCHITECTURES}, but there is no nvcc.\n"
      " Install CUDA 12.3 or later, or set NVCC to its compiler.")
  endif()
  set(CMAKE_CUDA_COMPILER ${nvcc})
endif()
