/* Stands in for NVIDIA's driver library. The bindings ask it for each function by name, and it
 * passes the question on to mock_driver.py. */
void *(*mock_lookup)(const char *name);

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags,
                        void *status) {
  *function = mock_lookup(name);
  return 0;
}
