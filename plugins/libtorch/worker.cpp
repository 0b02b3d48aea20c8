#include "runtime/worker.h"

namespace twinrun::libtorch {
ServicePtr make_worker_service();
}

int main() { twinrun::serve(*twinrun::libtorch::make_worker_service()); }
