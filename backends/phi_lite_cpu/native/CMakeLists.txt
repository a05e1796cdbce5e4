if(NOT nanobind_DIR)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# No file gets instruction-set flags: see simd/target.hpp.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
nanobind_add_module(_native NOMINSIZE ${sources})
target_include_directories(_native PRIVATE .)
# A product is rounded before it is added, as in NumPy and PyTorch, on every instruction set.
target_compile_options(_native PRIVATE -ffp-contract=off)
target_link_libraries(_native PRIVATE Threads::Threads)
install(TARGETS _native LIBRARY DESTINATION phi_lite_cpu)
