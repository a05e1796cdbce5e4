Python_add_library(_views MODULE WITH_SOABI views.cpp)
target_link_libraries(_views PRIVATE Python::NumPy)
install(TARGETS _views LIBRARY DESTINATION phi_lite/_adapters)
