#pragma once

#include "device/gpu.h"

// All that the CUDA plug-in exports. It is always built together with the program.
extern "C" {
__attribute__((visibility("default"))) void plimsoll_find_gpu(int index,
                                                              plimsoll::GpuSearch* search);
__attribute__((visibility("default"))) void plimsoll_survey_gpus(plimsoll::GpuSurvey* survey);
}
