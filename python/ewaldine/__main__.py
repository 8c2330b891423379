from ewaldine.cli import main

raise SystemExit(main())
