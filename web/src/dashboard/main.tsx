// The operator's dashboard, which the API's own server serves.

import "../shared/base.css";
import "./dashboard.css";
import { render } from "preact";
import { SignedIn } from "../shared/session";
import { Shell } from "./shell";

render(
  <SignedIn app="dashboard" apiUrl={location.origin}>
    <Shell />
  </SignedIn>,
  document.getElementById("app") ?? document.body,
);
